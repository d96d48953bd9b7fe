"""Keep a fleet busy, and fail if its memory, descriptors, connections or Redis's keys grow."""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from tests.rig.fleet import open_fleet
from tests.soak.gauges import Gauges, is_rising
from tests.soak.load import Load

_SAMPLES = 120
_HEADROOM = 1.05


async def soak(folder, seconds, rate):
    async with open_fleet(folder) as fleet:
        await fleet.start(coordinators=2, app=Path(__file__).with_name("app.py"), processes=4)
        load, gauges = Load(fleet, rate * _HEADROOM), Gauges(fleet)
        began, loading = time.monotonic(), asyncio.create_task(load.run(seconds))
        while not (await asyncio.wait([loading], timeout=seconds / _SAMPLES))[0]:
            await gauges.sample()
        await loading
        return load.calls / (time.monotonic() - began), gauges.thirds()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=300, help="the least calls a second")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="toolrail-soak-") as folder:
        rate, gauges = uvloop.run(soak(Path(folder), options.seconds, options.rate))

    faults = [] if rate >= options.rate else [f"The rate was under {options.rate:g} a second."]
    print(f"{rate:.0f} calls a second for {options.seconds:g} s. Medians of each third:")
    for (who, unit), thirds in sorted(gauges.items()):
        if "child" not in who or thirds[-1] - thirds[0] >= 1:
            print(f"{who:<28}{unit:<12}", *(f"{each:8.1f}" for each in thirds))
        if is_rising(unit, thirds):
            faults.append(f"Rising: {who}, {unit}.")
    print("\n".join(faults) or f"All {len(gauges)} gauges are flat.")
    sys.exit(bool(faults))


main()
