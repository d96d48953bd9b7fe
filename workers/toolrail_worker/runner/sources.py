"""Telling the app's own source files from those of Python, of libraries and of Toolrail."""

import sysconfig
from pathlib import Path

import toolrail
import toolrail_worker

_NOT_OWN = (
    "<",
    *(f"{Path(each.__file__ or '').parent}/" for each in (toolrail, toolrail_worker)),
    f"{sysconfig.get_path('stdlib')}/",
)


def is_own(file: str) -> bool:
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    return not (is_installed or file.startswith(_NOT_OWN))
