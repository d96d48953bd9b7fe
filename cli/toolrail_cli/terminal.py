"""Writing to the terminal, where users' and models' text must stay text."""

import functools
import json
import shlex
import shutil
import sys
from pathlib import Path

from rich.console import Console

from toolrail.telling import inert as inert

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def brief(text: str, width: int = 120) -> str:
    """The start of the text, inert and on one line."""
    line = inert(" ".join(text[: 2 * width].split()))
    return line if len(line) <= width and len(text) <= 2 * width else f"{line[: width - 1]}…"


def styled(text: str, style: str) -> str:
    """For `print`. Rich takes 0.1 ms a line, which is seconds for a long session."""
    before, after = _codes(style)
    return f"{before}{text}{after}"


@functools.cache
def _codes(style: str) -> list[str]:
    """Rich knows whether this is a terminal, and whether colour is wanted."""
    with out.capture() as sample:
        out.print("|", style=style, end="")
    return sample.get().split("|")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def command_line(*arguments: str) -> str:
    """A `toolrail` command that works when pasted, whether or not its folder is on PATH."""
    script = Path(sys.argv[0]).absolute()
    program = [str(script)] if script.name == "toolrail" else [sys.executable, "-m", __package__]
    if (found := shutil.which("toolrail")) and Path(found).absolute() == script:
        program = ["toolrail"]
    return shlex.join([*map(str, program), *arguments])
