"""Sessions built event by event, as the driver builds them."""

import json

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import EFFECT_READ, EFFECT_WRITE, Agent, Tool
from toolrail_coordinator.core import built_ins, choice
from toolrail_coordinator.core.pinning import show
from toolrail_coordinator.core.replies import WrittenCall
from toolrail_coordinator.core.state import fold
from toolrail_coordinator.core.validation import review

REQUEST = pb.ModelRequested(settings='{"model":"m"}')
PARAMETERS = {"type": "object", "properties": {"id": {"type": "integer", "default": 0}}}


def read(name, parameters=PARAMETERS, **options):
    return Tool(name=name, parameters=json.dumps(parameters), effect=EFFECT_READ, **options)


def write(name, parameters=PARAMETERS, **options):
    return Tool(name=name, parameters=json.dumps(parameters), effect=EFFECT_WRITE, **options)


def pinned(tools, **limits):
    limits = {"max_steps": 20, "max_calls": 100, "max_parallel_calls": 16} | limits
    agent = Agent(name="agent", instructions="Help.", tools=[t.name for t in tools], **limits)
    tools = [*tools, *built_ins.tools_of(agent)]
    return show(agent, tools, read(agent.output_validator) if agent.output_validator else None)


def written(name, arguments="{}", id=""):
    return WrittenCall(id=id, name=name, pieces=[arguments])


class Log:
    """A live session, and its events as they would be stored."""

    def __init__(self, stored=(), now=0):
        self.stored = list(stored)
        self.now = now
        events = self.events()
        self.session = fold("session", events)
        self.by_kind = {}
        for event in events:
            self._index(event)

    def _index(self, event):
        kind = event.WhichOneof("kind")
        self.by_kind.setdefault(kind, []).append(getattr(event, kind))

    def events(self):
        return [pb.Event.FromString(each) for each in self.stored]

    def append(self, event):
        event.number = self.session.head + 1
        event.time.FromSeconds(self.now)
        self.session.apply(event)
        self.stored.append(event.SerializeToString())
        self._index(event)

    def start(self, text="Hello.", **more):
        started = pb.RunStarted(
            run_id=f"run-{len(self.session.runs)}", agent="agent", input=text, **more
        )
        self.append(pb.Event(run_started=started))

    def request(self):
        digest = self.session.prompt.request_digest(REQUEST)
        self.append(
            pb.Event(model_requested=pb.ModelRequested(settings=REQUEST.settings, digest=digest))
        )

    def reply(self, *calls, text="", finish_reason="stop", tokens=0):
        made = review(self.session, calls, finish_reason)
        replied = pb.ModelReplied(text=text, calls=made, finish_reason=finish_reason)
        replied.usage.prompt_tokens = tokens
        choice.enforce(self.session, replied)
        self.append(pb.Event(model_replied=replied))
        return list(self.session.run.step)


def started(*tools, **limits):
    """A log whose run is about to ask the model."""
    log = Log()
    log.start()
    log.append(pb.Event(agent_pinned=pinned(tools, **limits)))
    return log
