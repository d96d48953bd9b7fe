"""What an imported message had that its event does not, so that it is exported as it came."""

import json
from typing import Any

from toolrail.payloads import to_json
from toolrail_coordinator.core.decoding.values import spelling

Fields = dict[str, Any]

ABSENT = "null"
"""The log needed the event, and the transcript had no such message."""


def difference(ours: Fields, theirs: Fields) -> str:
    changed = {k: v for k, v in theirs.items() if k not in ours or spelling(ours[k]) != spelling(v)}
    missing = [key for key in ours if key not in theirs]
    return to_json({"set": changed, "drop": missing}) if changed or missing else ""


def restored(ours: Fields, original: str) -> Fields | None:
    if not original:
        return ours
    if (noted := json.loads(original)) is None:
        return None
    return {k: v for k, v in ours.items() if k not in noted["drop"]} | dict(noted["set"])
