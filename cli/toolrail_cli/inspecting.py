"""Learning what an app defines, without serving it."""

import asyncio
import sys

from toolrail.errors import DefinitionError, SetupError
from toolrail.v1.catalog_pb2 import App
from toolrail_worker.processes import open_nursery

_STDERR = 2


def inspect_app(target: str) -> App:
    """Import the app as a worker would, in a process of its own. What it prints goes to stderr."""
    if sys.platform != "linux":
        raise SetupError("This command needs Linux. Run it in a container or under WSL.")

    async def inspect() -> App:
        async with open_nursery(target, sys.maxsize, stdout=_STDERR) as nursery:
            return nursery.app

    return asyncio.run(inspect())


def inspect_publishable(target: str) -> App:
    """`inspect_app`, refusing what a coordinator would."""
    from toolrail_coordinator.core.catalog import CatalogError, check_app

    app = inspect_app(target)
    try:
        check_app(app)
    except CatalogError as error:
        raise DefinitionError(f"{error} Fix that, and try again.") from error
    return app
