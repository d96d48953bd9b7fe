"""The benchmarks' app, and agents whose runs stay in a call or wait for a person."""

from benchmarks import tools
from benchmarks.app import bench, bench_write
from toolrail import Agent, tool

__all__ = ["bench", "bench_write", "expiring", "lengthy", "patient"]


def _agent(name: str, **options: float) -> Agent:
    return Agent(
        name=name,
        instructions="Work.",
        tools=[tool(name=name, effect="read", **options)(tools.work)],
    )


lengthy = _agent("lengthy", timeout=900)
patient = _agent("patient", approval=True)
expiring = _agent("expiring", approval=True, approval_expires=86400)
