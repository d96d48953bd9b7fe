"""A driver, a model and workers around the core, with their own record of what really happened.

The promises are checked against that record, never against the core's own bookkeeping.
"""

import json
from dataclasses import dataclass, field, replace

from tests.coordinator.core.sessions import REQUEST, Log, pinned, read, write, written
from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import EFFECT_WRITE
from toolrail_coordinator.core import commands, results
from toolrail_coordinator.core.asking import AskModel
from toolrail_coordinator.core.attempting import attempt_at
from toolrail_coordinator.core.decide import Record, Rest, RunCalls, decide
from toolrail_coordinator.core.views import run_view

KEY = ["item:{id}"]
TOOLS = {
    tool.name: tool
    for tool in (
        write("write", retries=2),
        write("keyed_write", keys=KEY, retries=2),
        write("idempotent_write", keys=KEY, idempotent=True, retries=2),
        write("approved_write", keys=KEY, approval=True),
        read("read", retries=2),
        read("keyed_read", keys=KEY, retries=1),
        read("approved_read", approval=True),
        write("checked_write", keys=KEY, has_check=True, retries=1),
        write("expiring_write", keys=KEY, approval=True, approval_seconds=60),
        write("hand_over", ends_run=True),
        read("poll", polled=True),
        read("job", hook_seconds=5, retries=1),
        write("write_job", keys=KEY, hook_seconds=5),
        write("idempotent_job", keys=KEY, hook_seconds=5, idempotent=True, retries=2),
    )
}
BAD_ARGUMENTS = ['{"id": ', '{"id": "x"}']
IDS = {"{}": 0, '{"id":0}': 0, '{"id": 1}': 1, '{"id":1.0}': 1}

INTERRUPTIONS = [
    pb.ENDING_LOST,
    pb.ENDING_CRASHED,
    pb.ENDING_TIMED_OUT,
    pb.ENDING_STOPPED,
    pb.ENDING_DISPLACED,
    pb.ENDING_EVICTED,
    pb.ENDING_UNAVAILABLE,
]
ENDINGS_OF_THE_TOOL = [
    pb.ENDING_RETURNED,
    pb.ENDING_RAISED,
    pb.ENDING_REFUSED,
    pb.ENDING_INVALID_OUTPUT,
]
SECRET = "hunter2"


@dataclass(frozen=True)
class Asked:
    """A call as the model meant it."""

    number: int
    name: str
    id: int | None
    """None if the call is a bad one."""

    @property
    def is_write(self):
        return self.name in TOOLS and TOOLS[self.name].effect == EFFECT_WRITE

    def conflicts_with(self, other):
        both_keyed = TOOLS[self.name].keys and TOOLS[other.name].keys
        return (self.is_write or other.is_write) and not (both_keyed and self.id != other.id)


@dataclass
class Delivery:
    """An attempt as its worker knows it. A worker outlives a crash, and holds its outcome."""

    asked: Asked
    ran: bool
    is_check: bool = False
    is_hook: bool = False
    saved: int = 0
    """The last checkpoint that it was told is committed. Each is greater than those before."""
    outcome: pb.Outcome | None = None


@dataclass
class World:
    limits: dict
    log: Log = field(default_factory=Log)
    committed: int = 0
    deliveries: dict[bytes, Delivery] = field(default_factory=dict)
    asked: dict[int, Asked] = field(default_factory=dict)
    checks_every_event: bool = True

    @property
    def session(self):
        return self.log.session

    @property
    def next(self):
        return decide(self.session, self.log.now)

    def wanted(self):
        return next_.calls if isinstance(next_ := self.next, RunCalls) else []

    def copy(self):
        deliveries = {token: replace(each) for token, each in self.deliveries.items()}
        log = Log(self.log.stored, self.log.now)
        return World(self.limits, log, 0, deliveries, dict(self.asked), checks_every_event=False)

    def logged(self, kind, call=None):
        found = self.log.by_kind.get(kind, ())
        return [each for each in found if call is None or each.call == call]

    # What the driver does.

    def append(self, event):
        self.log.append(event)
        self._after_event(event)

    def commit(self):
        self.committed = len(self.log.stored)

    def crash(self, kept):
        """Another coordinator takes over from the first `kept` events."""
        assert kept >= self.committed
        self.log = Log(self.log.stored[:kept], self.log.now)
        self.commit()
        tokens = {each.token for each in (*self.logged("attempt_sent"), *self.logged("hook_sent"))}
        for token, delivery in self.deliveries.items():
            if token not in tokens:
                is_write = delivery.asked.is_write and not (delivery.is_check or delivery.is_hook)
                assert not (is_write and delivery.ran), "a write left no trace"
                delivery.asked = replace(delivery.asked, number=0)

    def start(self, text):
        self.log.start(text)
        self.commit()
        self._after_event(pb.Event())

    def command(self, event):
        if is_news := commands.is_news(self.session, event, self.log.now):
            self.append(event)
            assert not commands.is_news(self.session, event, self.log.now), (
                "a command could apply twice"
            )
        return is_news

    def ask_model(self):
        if not self.session.pinned:
            self.append(pb.Event(agent_pinned=pinned(TOOLS.values(), **self.limits)))
        self.log.request()
        self._after_event(pb.Event())

    def reply(self, calls, text="", finish_reason="stop", tokens=0):
        self.ask_model()
        used = len(self.session.run.calls)
        for place, call in enumerate(calls):
            number = len(self.session.calls) + place + 1
            is_bad = (
                call.name not in TOOLS
                or used + place >= self.limits["max_calls"]
                or (finish_reason == "length" and place == len(calls) - 1)
            )
            self.asked[number] = Asked(
                number, call.name, None if is_bad else IDS.get(call.arguments)
            )
        self.log.reply(*calls, text=text, finish_reason=finish_reason, tokens=tokens)
        self._after_event(pb.Event())

    def send(self, call):
        asked, token = self.asked[call.number], b"%d" % len(self.deliveries)
        is_check, attempt = self._is_checking(asked), attempt_at(self.session, call, token, "")
        saved = max((each.saved for each in self._deliveries(call.number)), default=0)
        assert int(attempt.checkpoint or 0) >= saved, "an attempt missed the last checkpoint"
        if attempt.checkpoint:
            self.commit()
        if attempt.is_hook:
            self._check_hook_may_run(asked)
        else:
            self._check_may_be_attempted(asked, is_check)
        ran = is_check or attempt.is_hook or not asked.is_write
        self.deliveries[token] = Delivery(asked, ran, is_check, attempt.is_hook)
        self.append(results.send(call, token))

    def checkpoint(self, call, token):
        """Any attempt at the call may send one, however long ago it was given up for lost."""
        delivery, value = self.deliveries[token], self.session.head
        if delivery.is_check or delivery.is_hook or not delivery.ran:
            return
        saved = results.save(call, token, str(value))
        if delivery.outcome and not (call.open_attempt and call.open_attempt.token == token):
            assert not saved, "a stale attempt saved a checkpoint"
        elif not delivery.outcome:
            self.append(saved)
            self.commit()
            delivery.saved = value

    def give_up(self, call):
        """No permit came, or the tool's breaker is open."""
        self.append(results.settle(call, pb.Outcome(ending=pb.ENDING_UNAVAILABLE, cause="a cause")))

    def ask_for_go_ahead(self, call):
        """Redis may deliver an attempt any number of times, and each delivery asks."""
        delivery = self.deliveries[call.open_attempt.token]
        if delivery.is_hook:
            assert not (call.needs_grant or call.must_stop), "a hook was held back"
        if delivery.is_check or delivery.is_hook or not delivery.asked.is_write or delivery.outcome:
            return
        if granted := results.grant(call, "worker", b"nonce"):
            assert not delivery.ran, "an attempt got two go-aheads"
            assert not self._is_cancelled(call.number), "a cancelled write got its go-ahead"
            self.append(granted)
            self.commit()
            ran = [each for each in self._deliveries(call.number) if each.ran]
            assert TOOLS[delivery.asked.name].idempotent or not ran, "a write ran twice"
            delivery.ran = True

    def finish(self, call, ending, transient=False, memory=None, approval=None, result=None):
        token = call.open_attempt.token
        delivery = self.deliveries[token]
        if not delivery.outcome:
            if ending in ENDINGS_OF_THE_TOOL and not delivery.ran:
                ending = pb.ENDING_NOT_STARTED
            delivery.ran &= ending != pb.ENDING_NOT_STARTED
            delivery.outcome = pb.Outcome(
                ending=ending,
                approval=approval if delivery.is_check else None,
                result=(result or f"result {token.decode()}")
                if ending == pb.ENDING_RETURNED
                else "",
                memory=memory,
                error="refused" if ending == pb.ENDING_REFUSED else "",
                cause="a cause",
                detail=SECRET,
                transient=transient and ending in (pb.ENDING_REFUSED, pb.ENDING_RAISED),
            )
        self.append(results.settle(call, delivery.outcome))

    def drive_to_the_end(self):
        """With a model that answers, tools that return and a person who approves."""
        for _ in range(200):
            match self.next:
                case Record(event):
                    self.append(event)
                case AskModel():
                    self.reply([], "Done.")
                case RunCalls([call, *_]):
                    if not call.open_attempt:
                        self.send(call)
                    self.ask_for_go_ahead(call)
                    self.finish(call, pb.ENDING_RETURNED)
                case Rest() if self.session.run.has_ended:
                    return
                case Rest():
                    pending = [call for call in self.session.run.step if call.is_pending]
                    assert pending, "the run waits, and there is nothing to decide"
                    decided = pb.ApprovalDecided(call=pending[0].number, approved=True)
                    assert self.command(pb.Event(approval_decided=decided))
        raise AssertionError("the run does not come to rest")

    # What must hold.

    def _after_event(self, event):
        if event.HasField("call_ended"):
            self._check_result(event.call_ended)
        if self.checks_every_event:
            assert _standing(Log(self.log.stored).session) == _standing(self.session)
            self._check_step()

    def _deliveries(self, number):
        """Those of its check until that has passed, and then those of the tool."""
        is_check = self._is_checking(self.asked[number])
        found = [each for each in self.deliveries.values() if not each.is_hook]
        return [each for each in found if (each.asked.number, each.is_check) == (number, is_check)]

    def _is_checking(self, asked):
        has_check = asked.name in TOOLS and TOOLS[asked.name].has_check
        return has_check and not self.logged("check_passed", asked.number)

    def _is_cancelled(self, number):
        run = next(run for run in self.session.runs if self.session.calls[number - 1] in run.calls)
        cancels = self.logged("cancel_requested")
        return any(each.run_id == run.id and each.call in (0, number) for each in cancels)

    def _hooks(self, number):
        return [e for e in self.deliveries.values() if e.is_hook and e.asked.number == number]

    def _check_hook_may_run(self, asked):
        assert TOOLS[asked.name].hook_seconds and self.logged("checkpoint_saved", asked.number)
        assert not self.logged("call_ended", asked.number), "a hook ran after the result"
        assert all(e.outcome for e in self._deliveries(asked.number)), "a hook ran beside its tool"
        endings = [each.outcome.ending for each in self.logged("hook_ended", asked.number)]
        assert pb.ENDING_RETURNED not in endings, "a hook ran again after it had worked"

    def _check_may_be_attempted(self, asked, is_check):
        assert not self._hooks(asked.number), "a call was resumed after its hook had run"
        assert asked.id is not None, "a bad call was attempted"
        ended = {each.call: each for each in self.logged("call_ended")}
        assert asked.number not in ended, "a call was attempted after its result"
        assert not self._is_cancelled(asked.number), "a cancelled call was attempted"

        endings = [each.outcome.ending for each in self._deliveries(asked.number)]
        assert pb.ENDING_TIMED_OUT not in endings, "a call was retried after a timeout"
        blameless = (pb.ENDING_NOT_STARTED, pb.ENDING_DISPLACED, pb.ENDING_EVICTED)
        assert sum(each not in blameless for each in endings) <= TOOLS[asked.name].retries

        verdicts = [each.approved for each in self.logged("approval_decided", asked.number)]
        assert all(verdicts), "a denied call was attempted"
        checks = [each.outcome for each in self.logged("check_passed", asked.number)]
        is_gated = TOOLS[asked.name].approval or any(each.HasField("approval") for each in checks)
        assert verdicts or not is_gated, "a call was attempted unapproved"
        if not verdicts and not endings and not is_check:
            harmless = {each.call for each in self.logged("call_resolved") if not each.applied}
            for number, result in ended.items():
                if result.failure.error == "outcome_unknown" and number not in harmless:
                    repeat = replace(asked, number=number)
                    assert self.asked[number] != repeat, "a repeat was attempted unapproved"

    def _check_result(self, result):
        assert len(self.logged("call_ended", result.call)) == 1, "a call got two results"
        asked, failure = self.asked[result.call], result.failure
        outcomes = [each.outcome for each in self._deliveries(result.call) if each.ran]
        assert all(outcomes), "a call ended while its attempt was running"
        last = outcomes[-1] if outcomes else pb.Outcome()
        assert result.HasField("failure") == (last.ending != pb.ENDING_RETURNED)
        had_last_word = last.ending in (pb.ENDING_REFUSED, pb.ENDING_INVALID_OUTPUT)
        is_given_up = result.HasField("failure") and not (had_last_word and not last.transient)
        has_job = self.logged("checkpoint_saved", result.call) and TOOLS[asked.name].hook_seconds
        hooks = self.logged("hook_ended", result.call)
        assert bool(hooks) == bool(is_given_up and has_job), "a hook was skipped, or had no cause"
        if not result.HasField("failure"):
            assert result.outcome.result == last.result
            return
        assert failure.error and failure.message

        is_write = asked.is_write and not self._is_checking(asked)
        in_doubt = is_write and not (had_last_word and not last.transient)
        endings = {each.ending for each in outcomes}
        if in_doubt and endings & set(INTERRUPTIONS):
            assert failure.error == "outcome_unknown", "an interrupted write was not in doubt"
            assert not failure.retryable
            assert "a cause" in failure.message
        else:
            assert failure.error != "outcome_unknown", "a call was in doubt without cause"
            if in_doubt and pb.ENDING_RAISED in endings:
                assert "partly taken effect" in failure.message, "a write that ran was denied"
                assert not failure.retryable

    def _check_step(self):
        unended = [call for call in self.session.run.step if not call.result]
        under_way = {call.number for call in unended if call.open_attempt}
        wanted = {call.number for call in self.wanted()}
        assert isinstance(self.next, Record) or under_way <= wanted, "an attempt was abandoned"
        assert len(under_way | wanted) <= self.limits["max_parallel_calls"], "too many at once"
        good = [each for call in unended if (each := self.asked[call.number]).id is not None]
        for place, later in enumerate(good):
            if later.number in under_way | wanted:
                assert not any(map(later.conflicts_with, good[:place])), "a call jumped the queue"

    def check_ended(self):
        ended = sorted(self.logged("call_ended"), key=lambda each: each.call)
        assert [each.call for each in ended] == [call.number for call in self.session.calls]
        assert len(self.logged("run_ended")) == len(self.logged("run_started"))

        inputs = [each.input.input for each in self.logged("input_queued")]
        assert all(text.encode() in self.session.prompt.body(REQUEST) for text in inputs)

        memory = {}
        for each in ended:
            if not each.HasField("failure"):
                memory |= each.outcome.memory
        expected = {key: value for key, value in memory.items() if value}
        assert self.session.memory() == expected, "memory is not in the model's order"

        body = self.session.prompt.body(REQUEST)
        assert SECRET.encode() not in body
        messages, contents = iter(json.loads(body)["messages"]), []
        for message in messages:
            assert message["role"] != "tool"
            ids = [call["id"] for call in message.get("tool_calls", ())]
            answers = [next(messages) for _ in ids]
            assert [each.get("tool_call_id") for each in answers] == ids
            assert len(set(ids)) == len(ids)
            contents += [each["content"] for each in answers]
        for content, result in zip(contents, ended, strict=True):
            assert (result.failure.error or result.outcome.result) in content


def world_with(*calls, **limits):
    """Each call is a name, and after a space its arguments."""
    world = World({"max_steps": 20, "max_calls": 100, "max_parallel_calls": 16} | limits)
    world.start("Hello.")
    if calls:
        world.reply([written(*each.split()) for each in calls])
    return world


def attempt(world, ending, call=None, **outcome):
    call = call or world.wanted()[0]
    world.send(call)
    world.ask_for_go_ahead(call)
    world.finish(call, ending, **outcome)
    return call


def record(world):
    while isinstance(world.next, Record):
        world.append(world.next.event)
    return world.session.run


def _standing(session):
    match next_ := decide(session, 0):
        case RunCalls(calls):
            next_ = [(call.number, results.backoff_seconds(call)) for call in calls]
    view = run_view(session, session.run)
    return next_, view, session.prompt.body(REQUEST), dict(session.memory())
