"""What a rule finds."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Finding:
    rule: str = ""
    agent: str | None = None
    tool: str | None = None
    parameter: str | None = None
    """A nested one is a path, such as `address.city`."""
    problem: str
    fix: str

    @property
    def subject(self) -> str:
        return f"agent {self.agent}" if self.agent else f"tool {self.tool}"
