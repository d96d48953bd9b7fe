"""CPU time of whole process trees."""

import time
from collections.abc import Container, Iterable
from contextlib import suppress

import psutil


def descendants_cpu_s(excluded: Container[int]) -> float:
    """CPU seconds used so far by every process below this one, bar the excluded ids."""
    below = psutil.Process().children(recursive=True)
    return cpu_s(process for process in below if process.pid not in excluded)


def cpu_s(processes: Iterable[psutil.Process]) -> float:
    """CPU seconds used so far by these, and by the children that they have reaped."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess, OSError):  # it ended, and its parent has its time
            reaped = process.cpu_times()
            own = time.clock_gettime(_cpu_clock(process.pid))
            total += own + reaped.children_user + reaped.children_system
    return total


def _cpu_clock(pid: int) -> int:
    """Linux's `clock_getcpuclockid`: all threads, in nanoseconds, where /proc has 10 ms ticks."""
    return (~pid << 3) | 2
