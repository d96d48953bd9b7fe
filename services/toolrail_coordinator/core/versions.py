"""The format of events, by which coordinators of two releases share a database.

A release that adds a kind of event, or a field that changes the fold, raises `FORMAT`, and sets
`format` on just the events that use the addition. So other sessions stay readable by every release.
"""

FORMAT = 1
"""The newest that this code can fold. An event that names none is of format 1."""


class NewerFormatError(Exception):
    """Nothing is wrong with the log, but only a newer coordinator can read it."""

    def __init__(self, format: int) -> None:
        super().__init__(
            f"The session has an event of format {format}, and this coordinator reads up to "
            f"format {FORMAT}. Use a newer one."
        )
        self.format = format
