"""All that a database holds, as its owner's backup would have it."""

import asyncio
import re

from toolrail_cli.stack.programs import SERVERS, install


async def dump(fleet):
    """The output of pg_dump, with each `bytea` decoded in place."""
    process = await asyncio.create_subprocess_exec(
        install(*SERVERS) / "pg_dump", fleet.postgres.url, stdout=asyncio.subprocess.PIPE
    )
    text, _ = await process.communicate()
    assert process.returncode == 0
    return re.sub(rb"\\\\x((?:[0-9a-f]{2})+)", lambda found: bytes.fromhex(found[1].decode()), text)
