import hashlib
import json
import os
import pty
import subprocess

import pytest

from tests.rig.fleet import KEY, TOOLRAIL
from tests.rig.jobs import drawing
from tests.rig.model import call, script
from tests.rig.observing import errors, refusal, results, run_step
from toolrail import Client, File


def chart(size, seed=0, name="chart.png"):
    return File(drawing(size, seed), "image/png", name)


def weight(file):
    return f"{file.name} {file.media_type} {hashlib.sha256(file.data).hexdigest()}"


@pytest.mark.parametrize("tool", ["draw", "draw_isolated"])
async def test_a_file_goes_from_tool_to_tool_and_to_clients_but_not_through_redis_or_the_prompt(
    fleet, client, other_client, tool
):
    file, before = chart(size := 3 * 2**20 + 1), await fleet.redis_bytes_received()
    steps = (
        [call(tool, size=size)],
        [call("weigh", file=file.id), call("compile_report", charts=[file.id])],
    )
    run = await client.run("editor", script(*steps))
    drawn, weighed, report = results(run)
    reference = {"file": file.id, "name": "chart.png", "media_type": "image/png", "bytes": size}
    assert json.loads(drawn) == json.loads(report)["charts"][0] == reference
    assert weighed == weight(file)

    downloads = [await other_client.download(run.session_id, each.id) for each in run.files]
    assert downloads == [file, File(b"", "text/plain")]
    assert await fleet.redis_bytes_received() - before < 2**20
    assert len(fleet.model.requests[run.session_id][-1]) < 10_000
    assert len(await fleet.sql("SELECT FROM files WHERE length(data) = $1", size)) == 1


async def test_another_sessions_file_is_refused_with_the_valid_ones_named(client):
    theirs, ours = chart(10, seed=1), chart(10, seed=2)
    await run_step(client, call("draw", size=10, seed=1), agent="editor")
    wrong = [
        call("weigh", file=theirs.id),
        call("weigh", file="chart.png"),
        call("compile_report", charts=[ours.id, theirs.id]),
    ]
    run = await client.run("editor", script([call("draw", size=10, seed=2)], wrong))
    assert errors(run) == [None, *["invalid_arguments"] * 3]
    assert all(f"{ours.id} (chart.png)" in each.message for each in run.calls[1:])
    assert not any(each.proto.attempts for each in run.calls[1:])
    assert (await refusal(client.download(run.session_id, theirs.id))).status == "NOT_FOUND"


async def test_files_pass_down_and_up_by_being_named_and_survive_fork_export_and_import(
    fleet, client
):
    down, kept, up, private = (chart(1000, seed) for seed in (11, 12, 13, 14))
    task = script(
        [call("weigh", file=down.id), call("draw", size=1000, seed=13)],
        [call("draw", size=1000, seed=14)],
        text=f"See {up.id}.",
    )
    steps = (
        [call("draw", size=1000, seed=11), call("draw", size=1000, seed=12)],
        [call("draughtsman", task=task)],
        [call("weigh", file=up.id), call("weigh", file=private.id)],
    )
    run = await client.run("editor", script(*steps))
    child = await client.get_run(run.calls[2].child_session_id)
    assert (child.calls[0].result, run.calls[3].result) == (weight(down), weight(up))
    assert run.calls[4].error == "invalid_arguments"
    assert (await refusal(client.download(child.session_id, kept.id))).status == "NOT_FOUND"

    fork = await client.wait((await client.fork(run.session_id, at=2)).session_id)
    assert fork.calls[3].result == weight(up)

    exported = await client.export_session(run.session_id)
    assert exported.count(b'"base64"') == 4
    hashes = [each.info.sha256 for each in (down, kept, up, private)]
    for table in ("file_uses", "files"):
        await fleet.sql(f"DELETE FROM {table} WHERE sha256 = ANY($1)", hashes)
    copy = exported
    for session_id in (run.session_id, child.session_id):
        copy = copy.replace(session_id.encode(), b"0" * 8 + session_id[8:].encode())

    lines = copy.splitlines(keepends=True)
    for forged, cause in [
        (b"".join(lines[:-1]), "are missing"),
        (copy.replace(b'"base64":"', b'"base64":"AAAA'), "have been altered"),
        (copy.replace(b'"media_type":"image/png"', b'"media_type":"text/html"'), "been altered"),
    ]:
        assert cause in str(await refusal(client.import_sessions(forged)))
    imported, _ = await client.import_sessions(copy)
    assert await client.download(imported, up.id) == up
    assert await client.export_session(imported) == copy


async def test_the_command_line_writes_only_where_it_is_told_and_never_to_a_terminal(fleet, client):
    file = chart(100, name="../escaped.png")
    run = await run_step(client, call("draw", size=100, name=file.name), agent="editor")
    with Client(fleet.coordinators[0].address, api_key=KEY) as blocking:
        assert blocking.download(run.session_id, file.id) == file

    _, listed, _ = await fleet.toolrail("files", "list", run.session_id)
    assert listed.split() == [file.id, "100", "image/png", "../escaped.png"]
    assert (await fleet.toolrail("files", "get", run.session_id, file.id, "-o", "mine"))[0] == 0
    assert (fleet.folder / "mine").read_bytes() == file.data

    ours, terminal = pty.openpty()
    command = [*TOOLRAIL, "files", "get", run.session_id, file.id]
    ended = subprocess.run(
        command, env=fleet.environment(), stdout=terminal, stderr=subprocess.PIPE, check=False
    )
    os.close(ours), os.close(terminal)
    assert ended.returncode == 1 and b"not written to a terminal" in ended.stderr
