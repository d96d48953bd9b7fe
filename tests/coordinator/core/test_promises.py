"""The promises, over generated sessions with a crash at every event boundary."""

import json

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.coordinator.core.seeded import seeded
from tests.coordinator.core.sessions import REQUEST, written
from tests.coordinator.core.world import (
    BAD_ARGUMENTS,
    ENDINGS_OF_THE_TOOL,
    IDS,
    INTERRUPTIONS,
    TOOLS,
    World,
)
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.asking import AskModel
from toolrail_coordinator.core.decide import Record, Rest, RunCalls
from toolrail_coordinator.core.replay import replay
from toolrail_coordinator.core.state import Session

ENDINGS = [
    *ENDINGS_OF_THE_TOOL,
    *[pb.ENDING_RETURNED] * 4,
    *[pb.ENDING_RAISED] * 2,
    *INTERRUPTIONS,
    pb.ENDING_NOT_STARTED,
]


class RecordingWorld(World):
    """Keeps the world as it stood after each event, for a takeover to begin from."""

    def __init__(self, limits):
        super().__init__(limits)
        self.moments = []

    def _after_event(self, event):
        super()._after_event(event)
        self.moments.append(self.copy())


class Sessions(RuleBasedStateMachine):
    """Each rule takes a `Random`, which keeps the odds of the rare turns in our hands."""

    world = None

    @initialize(
        max_steps=st.sampled_from([20, 3]),
        max_calls=st.sampled_from([100, 6]),
        max_failed_steps=st.sampled_from([0, 2]),
        max_seconds=st.sampled_from([0, 100]),
        max_parallel_calls=st.sampled_from([2, 16, 1]),
    )
    def begin(self, **limits):
        self.world = RecordingWorld(limits)
        self.world.start("Hello.")

    @rule(random=st.randoms(use_true_random=True))
    def go_on(self, random):
        self._take_turns(random)

    @precondition(lambda self: self.world.committed < len(self.world.log.stored))
    @rule(lost=st.integers(0, 6))
    def crash(self, lost):
        world = self.world
        world.crash(max(world.committed, len(world.log.stored) - lost))

    @rule(random=st.randoms(use_true_random=True))
    def interfere_and_go_on(self, random):
        world, session = self.world, self.world.session
        number = random.randint(max(1, len(session.calls) - 3), len(session.calls) + 1)
        match random.choice(
            ["cancel", "cancel", "verdict", "resolve", "resolve", "late", "input", "time"]
        ):
            case "input" if not session.run.has_ended:
                text = pb.RunStarted(input=f"Input {session.head}.")
                queued = pb.InputQueued(input=text, interrupts=random.random() < 0.5)
                world.append(pb.Event(input_queued=queued))
            case "time":
                world.log.now += 70
            case "cancel":
                run = random.choice([session.run, session.run, *session.runs])
                cancel = pb.CancelRequested(run_id=run.id, call=random.choice([0, number, number]))
                if world.command(pb.Event(cancel_requested=cancel)):
                    world.commit()  # before any worker is told to stop
            case "verdict":
                self._decide(number, random)
            case "resolve":
                number = random.choice([each.number for each in session.unknown_writes] or [number])
                resolved = pb.CallResolved(call=number, applied=random.random() < 0.5)
                world.command(pb.Event(call_resolved=resolved))
            case "late":
                before = session.prompt.body(REQUEST), dict(session.memory())
                outcome = pb.Outcome(ending=pb.ENDING_RETURNED, result="late", memory={"a": "9"})
                for token, delivery in world.deliveries.items():
                    call = delivery.asked.number
                    late = pb.OutcomeArrivedLate(call=call, token=token, outcome=outcome)
                    if world.command(pb.Event(outcome_arrived_late=late)):
                        assert delivery.outcome.ending == pb.ENDING_LOST
                assert (session.prompt.body(REQUEST), session.memory()) == before
        self._take_turns(random)

    def _take_turns(self, random):
        for _ in range(6):
            self._turn(random)

    def _turn(self, random):
        world = self.world
        match world.next:
            case Record(event):
                world.append(event)
            case AskModel() if random.random() < 0.15:
                world.ask_model()
                failed = pb.ModelFailed(message="Down.", transient=random.random() < 0.8)
                world.append(pb.Event(model_failed=failed))
            case AskModel():
                names = random.sample([*TOOLS, "missing"], random.randint(1, 4))
                calls = [
                    written(
                        random.choice(names),
                        random.choice([*IDS] * 4 + BAD_ARGUMENTS),
                        id=random.choice(["", f"id{place}"]),
                    )
                    for place in range(random.randint(0, 5))
                ]
                if (unknown := world.session.unknown_writes) and random.random() < 0.5:
                    repeated = random.choice(unknown).made
                    calls.insert(0, written(repeated.name, repeated.arguments))
                world.reply(calls, "Né\0e.", "length" if random.random() < 0.1 else "stop")
            case RunCalls(calls):
                self._work_on(random.choice(calls), random)
            case Rest() if world.session.run.has_ended:
                world.start("Again.")
            case Rest():
                pending = [call for call in world.session.run.step if call.is_pending]
                assert self._decide(random.choice(pending).number, random)

    def _work_on(self, call, random):
        world = self.world
        if not call.open_attempt:
            if random.random() < 0.1:
                world.give_up(call)
                return
            world.send(call)
        for _ in range(random.choice([0, 1, 1, 1, 2])):
            world.ask_for_go_ahead(call)
        for token, delivery in list(world.deliveries.items()):
            if delivery.asked.number == call.number and random.random() < 0.7:
                world.checkpoint(call, token)
        if random.random() < 0.6:
            memory = {random.choice("aab"): random.choice(["", *"123456"])}
            approval = random.choice([None, pb.ApprovalWanted(summary="Sure?")])
            world.finish(call, random.choice(ENDINGS), random.random() < 0.7, memory, approval)

    def _decide(self, number, random):
        decided = pb.ApprovalDecided(call=number, approved=random.random() < 0.7, by="someone")
        return self.world.command(pb.Event(approval_decided=decided))

    def teardown(self):
        if not (world := self.world):
            return
        world.drive_to_the_end()
        for moment in world.moments:
            cancelled, requests = moment.copy(), len(moment.logged("model_requested"))
            cancel = pb.CancelRequested(run_id=moment.session.run.id)
            cancelled.command(pb.Event(cancel_requested=cancel))
            for takeover in (moment, cancelled):
                takeover.drive_to_the_end()
                takeover.check_ended()
            assert len(cancelled.logged("model_requested")) == requests, "a cancelled run went on"
        world.check_ended()
        check_prompts_only_grow(world.log.events())
        check_replay(world)


def check_prompts_only_grow(events):
    session, before = Session("session"), b""
    for event in events:
        session.apply_stored(event)
        if event.HasField("model_requested"):
            body = session.prompt.body(REQUEST)
            assert body.startswith(before)
            assert json.loads(body)["messages"][-1]["role"] in ("user", "tool")
            before = body[: body.rindex(b'],"tools":')]


def check_replay(world):
    events, session = world.log.events(), world.session
    report = replay("session", events, session.head)
    assert not report.divergence
    assert (report.events, report.runs) == (session.head, len(session.runs))
    assert report.prompts == len(world.logged("model_requested"))
    assert report.output == session.run.output

    for place, stored in enumerate(world.log.stored):
        altered = pb.Event.FromString(stored)
        if altered.HasField("model_replied"):
            altered.model_replied.text += "!"
        elif altered.call_ended.HasField("failure"):
            altered.call_ended.failure.retryable ^= True
        elif altered.HasField("call_ended"):
            altered.call_ended.outcome.result += "!"
        else:
            continue
        forged = [*events[:place], altered, *events[place + 1 :]]
        assert replay("session", forged, session.head).divergence


TestEveryPromiseHoldsThroughCrashes = Sessions.TestCase
TestEveryPromiseHoldsThroughCrashes.settings = settings(
    seeded,
    max_examples=40,
    stateful_step_count=10,
    phases=[Phase.generate],  # seeds do not shrink, and the search takes minutes
    report_multiple_bugs=False,
)
