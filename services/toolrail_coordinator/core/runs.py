"""Runs, steps, calls and attempts. Only the fold in `state` changes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from google.protobuf.timestamp_pb2 import Timestamp

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import BUILT_IN_SUB_AGENT, EFFECT_WRITE, Tool

OUTCOME_UNKNOWN = "outcome_unknown"


def seconds(time: Timestamp) -> float:
    return time.seconds + time.nanos / 1e9


def add_usage(total: pb.Usage, more: pb.Usage) -> None:
    total.prompt_tokens += more.prompt_tokens
    total.completion_tokens += more.completion_tokens
    total.cached_tokens += more.cached_tokens


def is_firm(cancel: pb.CancelRequested | None) -> bool:
    """A client's cancel stops all. A withdrawal, which has a cause, spares started writes."""
    return cancel is not None and not cancel.cause


@dataclass(slots=True)
class Attempt:
    token: bytes
    sent: Timestamp
    number: int
    """Of the event that sent it."""
    grant: pb.AttemptGranted | None = None
    outcome: pb.Outcome | None = None
    late_outcome: pb.Outcome | None = None


@dataclass(slots=True, eq=False)
class Call:
    made: pb.Call
    tool: Tool
    """The pinned tool, or an empty one if the model named none."""
    attempts: list[Attempt] = field(default_factory=list)
    """At its check until that has passed, and then at the tool."""
    checks: tuple[pb.Outcome, ...] = ()
    """What became of the attempts at its check, once that has passed."""
    result: pb.CallEnded | None = None
    cancelled: pb.CancelRequested | None = None
    approval_request: pb.ApprovalRequested | None = None
    approval: pb.ApprovalDecided | None = None
    resolution: pb.CallResolved | None = None
    feedback: pb.FeedbackGiven | None = None
    memory: Mapping[str, str] = field(default_factory=dict)
    """As its step began, for its references."""
    child: pb.AttemptSent | None = None
    report: pb.ChildReported | None = None
    """The latest from its child session."""
    restored: pb.Restored | None = None
    """For its child, if that needed nothing more to start when the backup was made."""
    checkpoint: str = ""
    given_up: pb.CallGivenUp | None = None
    """From then until its result, only its hook runs."""
    hooks: tuple[Attempt, ...] = ()
    """The attempts at its hook."""

    @property
    def number(self) -> int:
        return self.made.number

    @property
    def is_checking(self) -> bool:
        return self.tool.has_check and not self.checks

    @property
    def is_write(self) -> bool:
        """Whether its next or open attempt may change anything. A check is a read."""
        return self.tool.effect == EFFECT_WRITE and not self.is_checking

    @property
    def needs_grant(self) -> bool:
        """A hook needs none, since it may run again."""
        return self.is_write and not self.given_up

    @property
    def must_stop(self) -> bool:
        """No cancel stops a hook."""
        return bool(self.cancelled and not self.given_up)

    @property
    def needs_hook(self) -> bool:
        """Whether its hook would run if it were given up now."""
        return bool(self.checkpoint and self.tool.hook_seconds)

    @property
    def timeout_seconds(self) -> float:
        return self.tool.hook_seconds if self.given_up else self.tool.timeout_seconds

    @property
    def tries(self) -> Sequence[Attempt]:
        """The attempts at whichever it has come to: its check, its tool or its hook."""
        return self.hooks if self.given_up else self.attempts

    @property
    def open_attempt(self) -> Attempt | None:
        tries = self.tries
        return tries[-1] if tries and tries[-1].outcome is None else None

    @property
    def is_pending(self) -> bool:
        """Whether it waits for a person."""
        return bool(self.approval_request and not (self.approval or self.result or self.cancelled))

    @property
    def has_leave(self) -> bool:
        """Whether it has been sent or approved."""
        return bool(self.attempts or (self.approval and self.approval.approved))

    @property
    def is_sub_agent(self) -> bool:
        return self.tool.built_in == BUILT_IN_SUB_AGENT

    @property
    def pending_below(self) -> Sequence[pb.PendingCall]:
        """What its child session waits for."""
        return self.report.pending if self.report and not self.cancelled else ()

    @property
    def succeeded(self) -> bool:
        return bool(self.result and not self.result.HasField("failure"))


@dataclass(slots=True)
class Step:
    reply: pb.ModelReplied
    calls: list[Call]
    validation: Call | None = None
    """The call that took the step's answer to the output validator."""
    objection: str = ""
    """From the check of its answer."""
    correction: pb.ReplyCorrected | None = None


@dataclass(slots=True)
class Run:
    started: pb.RunStarted
    began: Timestamp
    calls_before: int = 0
    """How many calls the session had made when it began."""
    pinned: pb.AgentPinned | None = None
    """The last that it had in view."""
    ended: Timestamp | None = None
    status: pb.RunStatus.ValueType = pb.RUN_STATUS_RUNNING
    joined: list[pb.InputQueued] = field(default_factory=list)
    """The input that came after its start."""
    queued: list[pb.InputQueued] = field(default_factory=list)
    """Of that, what the model has yet to see."""
    fork: pb.Forked | None = None
    copied_steps: int = 0
    """How many of its steps were taken in the session that this was forked from."""
    is_under_way: bool = False
    """Whether it has made a request in this session. From then on it keeps its agent."""
    replies: list[pb.ModelReplied] = field(default_factory=list)
    narrowings: list[pb.ToolNames] = field(default_factory=list)
    """A tool must be in all of these."""
    usage: pb.Usage = field(default_factory=pb.Usage)
    usage_elsewhere: pb.Usage | None = None
    """The part of that which other sessions used: its children, and what it was forked from."""
    child_calls: int = 0
    context_tokens: int = 0
    """What a request that was too long has shown of the model's context."""
    is_answer_checked: bool = False
    request: pb.Event | None = None
    """The last request, until it has its answer."""
    step_began: Timestamp | None = None
    """From the step's first request until it closes."""
    model_failures: list[pb.ModelFailed] = field(default_factory=list)
    """Since the last reply."""
    refused_formats: int = 0
    refused_choice: bool = False
    calls: list[Call] = field(default_factory=list)
    step: list[Call] = field(default_factory=list)
    """The calls of the open step."""
    memory_writes: dict[int, Mapping[str, str]] = field(default_factory=dict)
    """By their numbers, what those that have succeeded wrote."""
    asked: list[Call] = field(default_factory=list)
    """Those that a person has been asked about."""
    recent: list[Step] = field(default_factory=list)
    """The steps since the model last heard from the user or a guard."""
    hand_over: Call | None = None
    """The first call to succeed of a tool that ends the run."""
    guard: pb.GuardFired | None = None
    restored: pb.Restored | None = None
    """While its writes may already have been made, in a log that is lost."""
    vouchers: Sequence[Call] = ()
    """The calls that were waiting for approval then."""
    waiting_since: float = 0
    seconds_waited: float = 0
    output: str = ""
    reason: str = ""
    cancelled: pb.CancelRequested | None = None

    @property
    def id(self) -> str:
        return self.started.run_id

    @property
    def traceparent(self) -> str:
        """A fork's spans are its own, and not more of its source's."""
        return (self.fork or self.started).traceparent

    @property
    def is_batch(self) -> bool:
        return self.started.HasField("batch")

    @property
    def has_ended(self) -> bool:
        return self.status not in (pb.RUN_STATUS_RUNNING, pb.RUN_STATUS_WAITING)

    @property
    def tokens(self) -> int:
        return self.usage.prompt_tokens + self.usage.completion_tokens

    @property
    def calls_used(self) -> int:
        return len(self.calls) + self.child_calls

    @property
    def is_interrupted(self) -> bool:
        return bool(self.queued) and any(each.interrupts for each in self.queued)

    @property
    def context_names(self) -> Sequence[str]:
        for each in reversed(self.joined):
            if each.input.context_names:
                return each.input.context_names
        return (self.fork or self.started).context_names

    @property
    def pending(self) -> list[Call]:
        return [call for call in self.asked if call.is_pending]

    @property
    def pending_below(self) -> list[pb.PendingCall]:
        return [each for call in self.step for each in call.pending_below]

    def count(self, usage: pb.Usage) -> None:
        add_usage(self.usage, usage)

    def count_elsewhere(self, usage: pb.Usage) -> None:
        self.usage_elsewhere = self.usage_elsewhere or pb.Usage()
        add_usage(self.usage_elsewhere, usage)
