"""How soon a save takes effect under `toolrail dev --reload`. It uses the tests' model."""

import asyncio
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.cpu import descendants_cpu_s
from tests.rig.fleet import KEY, Service, environment, free_port, until
from tests.rig.model import call, scripted_model
from tests.rig.observing import results, run_step
from toolrail import AsyncClient

SAVES = 10
SIZES = {"One tool": 0, "201 tools in 201 files": 200}
APP = """
from toolrail import Agent, tool
{imports}

@tool(effect="read")
def edition() -> int:
    return {edition}

agent = Agent(name="agent", tools=[edition])
"""
MODULE = """
from toolrail import tool

@tool(effect="read")
def find_{number}(query: str, limit: int = 10) -> list[str]:
    '''Find things.

    Args:
        query: What to look for.
    '''
    return [query] * limit
"""


async def measure(folder: Path, modules: int) -> tuple[list[float], list[float]]:
    """Wall and CPU seconds from each save until a run has the new code's result."""
    for number in range(modules):
        (folder / f"part_{number}.py").write_text(MODULE.format(number=number))
    imports = "\n".join(f"from part_{n} import find_{n}" for n in range(modules))
    app, port = folder / "app.py", free_port()
    app.write_text(APP.format(imports=imports, edition=0))
    walls, cpus = [], []
    async with scripted_model() as model, AsyncClient(f"127.0.0.1:{port}", api_key=KEY) as client:
        with ExitStack() as stack:
            env = environment(model_url=model.url, api_key=KEY, data_dir=folder / "data")
            dev = Service(stack, ["dev", app, "--reload", "--port", port], env, folder / "log")
            await dev.says("Serving")
            for edition in range(1, SAVES + 1):
                await asyncio.sleep(2)  # the last worker is gone by then
                cpu, saved = descendants_cpu_s(()), time.monotonic()
                app.write_text(APP.format(imports=imports, edition=edition))
                await until(lambda count=edition: dev.log.count("Reloaded") == count)
                assert results(await run_step(client, call("edition"))) == [str(edition)]
                walls.append(time.monotonic() - saved)
                cpus.append(descendants_cpu_s(()) - cpu)
    return walls, cpus


async def main() -> None:
    print("| App | Median, s | Worst, s | CPU, s |\n|---|--:|--:|--:|")
    for name, modules in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            walls, cpus = await measure(Path(folder), modules)
        print(f"| {name} | {median(walls):.1f} | {max(walls):.1f} | {median(cpus):.1f} |")


if __name__ == "__main__":
    asyncio.run(main())
