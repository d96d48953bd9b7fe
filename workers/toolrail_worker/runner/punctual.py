"""An event loop's wait that ends on time."""

import select
import selectors
from typing import Any

_FD_SETSIZE = 1024


class PunctualSelector(selectors.DefaultSelector):
    """epoll rounds a timeout up to whole milliseconds, which makes every timer of a tool late.

    `select` does not, and an epoll is readable whenever any of its own files is ready.
    """

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout and timeout > 0 and self.fileno() < _FD_SETSIZE:
            if not select.select([self], [], [], timeout)[0]:
                return []
            timeout = 0
        return super().select(timeout)
