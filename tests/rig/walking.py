"""A scripted model with a small context, which counts its tokens and works for many steps."""

import json
import re
from itertools import count

from tests.rig.model import call
from toolrail_coordinator.core.asides import SUMMARISE


def small_model(fleet):
    """The settings that give a coordinator the model "small"."""
    return {"models": "small", "models_small_url": fleet.model.url, "models_small_context": 8000}


def tokens(request):
    """A harsh tokenizer: a token for each short word, pair of other letters, digit or mark."""
    texts = (json.dumps(each) for each in [*request["messages"], *request.get("tools", ())])
    return sum(
        len(re.findall(r"\b[A-Za-z][a-z]{1,9}\b|[a-z]{2}|[A-Z]{2}|\S", re.sub(r'["{}]', "", t)))
        for t in texts
    )


def is_summary(request):
    return request["messages"][0]["content"] == SUMMARISE


def walker(steps, size=20_000, context=None, summary=None):
    """Fetches `steps` results, and then looks up the code of step 3 and answers with it."""
    numbers = count(1)

    def play(request):
        if context and tokens(request) + request["max_tokens"] > context:
            return {"refusal": f"This model's maximum context length is {context} tokens."}
        if is_summary(request):
            return summary or {"text": "Fetched many results. Each holds a code."}
        if (number := next(numbers)) <= steps:
            step = {"calls": [call("fetch", seed=number, size=size)]}
        elif number == steps + 1:
            step = {"calls": [call("read_result", search="CODE OF STEP 3 is")]}
        else:
            last = request["messages"][-1]["content"]
            step = {"text": (re.findall(r"step 3 is (\S+)", last) or [last])[0]}
        return step | {"prompt_tokens": tokens(request)}

    return play
