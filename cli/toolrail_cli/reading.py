"""Reading the JSON or JSON Lines files that a command is given."""

from pathlib import Path
from typing import Any

from toolrail.errors import SetupError
from toolrail_coordinator.core.archives.documents import ArchiveError, Document, documents

MAX_BYTES = 64 * 2**20


def read_documents(path: str) -> list[Document]:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise SetupError(f"{path} is larger than {MAX_BYTES // 2**20} MiB. Split it.")
        return list(documents(data))
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from error
    except ArchiveError as error:
        raise SetupError(f"{path}: {error}") from error


def read_object(path: str) -> dict[str, Any]:
    match [each.value for each in read_documents(path)]:
        case [dict(value)]:
            return value
    raise SetupError(f"{path} must hold one JSON object.")
