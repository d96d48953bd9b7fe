"""The app's own source files, as against those of Python, of libraries and of Toolrail."""

import json
import os
import select
import sysconfig
import zlib
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

import toolrail
import toolrail_worker

REPORT_VARIABLE = "TOOLRAIL_SOURCES_REPORT"
"""Set by `dev --reload`: the file in which to list the sources that are imported."""
STANDBY_VARIABLE = "TOOLRAIL_STANDBY_FD"
"""Set by `dev`: a pipe that it closes when the app is to be imported."""

_NOT_OWN = (
    "<",
    *(f"{Path(each.__file__ or '').parent}/" for each in (toolrail, toolrail_worker)),
    f"{sysconfig.get_path('stdlib')}/",
)


def names_a_file(target: str) -> bool:
    return target.endswith(".py") or "/" in target


def app_name(target: str) -> str:
    return Path(target).stem if names_a_file(target) else target.rpartition(".")[2]


def is_own(file: str) -> bool:
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    return not (is_installed or file.startswith(_NOT_OWN))


def fingerprint(source: bytes) -> int:
    return zlib.crc32(source)


def stand_by() -> None:
    """If asked to, do now what every app's import would, and wait."""
    if pipe := os.environ.pop(STANDBY_VARIABLE, None):
        if not select.select([int(pipe)], [], [], 0)[0]:
            toolrail.tool(effect="read")(_sample)
        os.read(int(pipe), 1)
        os.close(int(pipe))


def _sample(text: str) -> str:
    """Defining a tool loads much of Pydantic and Griffe.

    Args:
        text: Any.
    """
    return text


def report_imports() -> None:
    """From now on, here and in every fork, if a report is asked for.

    Those sources are also compiled afresh: cached bytecode misses an edit that keeps a file's size
    within one second.
    """
    if not (report := os.environ.pop(REPORT_VARIABLE, None)):
        return
    descriptor, get_code = os.open(report, os.O_WRONLY | os.O_APPEND), SourceFileLoader.get_code

    def get_own_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        if not is_own(loader.path):
            return get_code(loader, fullname)
        source = loader.get_data(loader.path)
        os.write(descriptor, f"{json.dumps([loader.path, fingerprint(source)])}\n".encode())
        return loader.source_to_code(source, loader.path)

    SourceFileLoader.get_code = get_own_code  # type: ignore[method-assign, assignment]
