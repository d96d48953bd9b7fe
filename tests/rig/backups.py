"""Postgres's own tools, as an operator would use them."""

import asyncio

from toolrail_cli.stack.programs import SERVERS, install


async def _run(program, *arguments, given=None):
    process = await asyncio.create_subprocess_exec(
        install(*SERVERS) / program,
        *arguments,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    printed, _ = await process.communicate(given)
    assert process.returncode == 0
    return printed


async def back_up(url):
    return await _run("pg_dump", "--format=custom", "--no-owner", "--no-privileges", url)


async def restore(url, backup):
    """Into a database that has nothing in it."""
    await _run("pg_restore", "--no-owner", "--single-transaction", "--dbname", url, given=backup)


async def empty(fleet):
    await fleet.sql("DROP SCHEMA public CASCADE")
    await fleet.sql("CREATE SCHEMA public")
