"""Storing tallies. Each is written by the statement that stores the events that it follows from.

A tally replaces the run's earlier one, so writing it twice counts nothing twice.
"""

import json
from collections.abc import Sequence

from toolrail_coordinator.core.stats.tally import Tally

_KEY = "session_id uuid, run integer"
_VALUES = {
    "version": "text",
    "status": "text",
    "steps": "integer",
    "bucket": "smallint",
    "prompt_tokens": "bigint",
    "completion_tokens": "bigint",
    "cached_tokens": "bigint",
    "kinds": "text[]",
    "buckets": "smallint[]",
    "sizes": "integer[]",
}


def storing(sessions: str) -> str:
    """A CTE that stores those of `:tallies` whose session is in the CTE named `sessions`."""
    names = ", ".join(_VALUES)
    return f"""tallied AS (
        INSERT INTO tallies (session_id, run, tenant, agent, began, {names})
        SELECT session_id, run, tenant, agent, to_timestamp(began), {names}
        FROM json_to_recordset(CAST(CAST(:tallies AS text) AS json))
            AS tally ({_KEY}, began float8, {", ".join(map(" ".join, _VALUES.items()))})
        JOIN (SELECT id AS session_id, tenant, agent FROM {sessions}) stored USING (session_id)
        ON CONFLICT (session_id, run) DO UPDATE
        SET ({names}) = ({", ".join(f"excluded.{name}" for name in _VALUES)})
    )"""


def as_parameter(tallies: Sequence[Tally]) -> str:
    return json.dumps(tallies, separators=(",", ":"))
