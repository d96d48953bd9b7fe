"""How a model's context is shared out, and how much of it the prompt takes. All in tokens."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from toolrail_coordinator.core.messages import Said
from toolrail_coordinator.core.prompt import Prompt
from toolrail_coordinator.core.state import Session

REPLY_TOKENS = 4096
"""A limit is always sent: a constrained model can otherwise write white space for ever."""
RESULT_TOKENS = 10_000
STEP_TOKENS = 40_000

_MARGIN = 0.95
_SMALLEST = 512
_LEAST_BELIEVABLE = 0.2
"""No tokenizer counts less than this share of our estimate. For Chinese, some come near it."""
_TOO_LONG = re.compile(
    r"context.(length|size|window)|(prompt|input) is too long|maximum (allowed|model) length"
    r"|input token count.{0,30}exceeds",
    re.IGNORECASE,
)
_STATED = re.compile(r"(?:context (?:length|size)(?: is| of)?(?: only)? \(?|tokens > )(\d{3,9})\b")


@dataclass(frozen=True, slots=True)
class Budget:
    context: float
    """Infinite if it is unknown."""
    reply: int
    prompt: float
    messages: float
    """What the instructions and tools leave of that, in our estimate's terms."""
    result: int
    step: int


def budget_for(session: Session, context: int | None) -> Budget:
    agent = session.agent
    whole = min(context or math.inf, session.run.context_tokens or math.inf)
    reply = agent.max_tokens or int(min(REPLY_TOKENS, whole / 4))
    reply = min(reply, session.run.started.sampling.max_tokens or reply)
    prompt = max(whole - reply, whole / 8) * _MARGIN
    messages = prompt / max(_scale(session.prompt, prompt), 1)
    messages = max(messages - session.prompt.fixed_tokens, messages / 8)
    result = min(agent.max_result_tokens or RESULT_TOKENS, messages / 4)
    step = min(max(STEP_TOKENS, 2 * result), messages / 3)
    return Budget(whole, reply, prompt, messages, int(result), int(step))


def is_full(session: Session, budget: Budget) -> bool:
    """Whether the prompt needs compacting, and that could help."""
    prompt = session.prompt
    if _is_far_from(prompt, budget.prompt) or prompt.message_tokens() <= budget.messages:
        return False
    is_over = _tokens(prompt, _scale(prompt, budget.prompt)) > budget.prompt
    return is_over and not _is_hopeless(session, budget)


def after_overflow(session: Session, budget: Budget, message: str) -> int:
    """The context to plan for if the server says that the request was too long, or else 0."""
    if not _TOO_LONG.search(message) or _is_hopeless(session, budget):
        return 0
    if (stated := _STATED.search(message)) and _SMALLEST <= int(stated[1]) < budget.context:
        return int(stated[1])
    return max(
        int(0.75 * min(_tokens(session.prompt, 1) + budget.reply, budget.context)), _SMALLEST
    )


def fair_share(sizes: Sequence[int], total: float) -> float:
    """The largest cap on each size that keeps their sum within the total."""
    for place, size in enumerate(sorted(sizes)):
        if size > (share := total / (len(sizes) - place)):
            return share
        total -= size
    return math.inf


def _is_hopeless(session: Session, budget: Budget) -> bool:
    """The latest input alone is past the context, by more than our estimate ever errs."""
    inputs = (m for m in reversed(session.prompt.messages) if isinstance(m, Said) and m.run)
    return any(each.tokens * _LEAST_BELIEVABLE > budget.context for each in islice(inputs, 1))


def _is_far_from(prompt: Prompt, limit: float) -> bool:
    """Most prompts are, and then nothing has to be estimated."""
    return prompt.size + prompt.measured.tokens <= limit


def _scale(prompt: Prompt, limit: float) -> float:
    """The server's count of the last request, over our estimate of it."""
    count, tokens = prompt.measured
    if tokens < limit / 8:
        return 1
    scale = tokens / (prompt.fixed_tokens + prompt.message_tokens(count))
    return scale if scale > _LEAST_BELIEVABLE else 1


def _tokens(prompt: Prompt, scale: float) -> float:
    counted = prompt.message_tokens(prompt.measured.messages)
    since = prompt.message_tokens() - counted
    return scale * (prompt.fixed_tokens + counted) + max(scale, 1) * since
