import ast
import base64
import json
import os
import pickle
from pathlib import Path

from tests.rig.model import call
from tests.rig.observing import results, run_step
from toolrail.mailbox import mailbox_name
from toolrail.transport import queue_name
from toolrail.v1.transport_pb2 import Delivery
from toolrail_coordinator.dispatch.queues import celery_message

ROOT = Path(__file__).parents[2]
PICKLERS = {"pickle", "_pickle", "cloudpickle", "dill", "marshal", "multiprocessing", "shelve"}


def test_our_code_imports_nothing_that_pickles():
    for folder in ("cli", "sdk", "services", "workers"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    names = [getattr(node, "module", None), *(each.name for each in node.names)]
                    assert not PICKLERS & {(each or "").partition(".")[0] for each in names}, path


class Marker:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


async def test_a_pickle_in_a_queue_or_a_mailbox_is_dropped_unread(fleet, client, tmp_path):
    pickled = pickle.dumps(Marker(marker := tmp_path / "unpickled"))
    (tool,) = (each for each in (await client.get_catalog()).tools if each.tool.name == "read")
    queue = queue_name("default", tool.tool)
    message = json.loads(celery_message(queue, "pickled", Delivery()))
    message["properties"]["body_encoding"] = "base64"
    message |= {
        "body": base64.b64encode(pickled).decode(),
        "content-type": "application/x-python-serialize",
        "content-encoding": "binary",
    }
    await fleet.redis_command("LPUSH", queue, json.dumps(message))
    for process in [*tool.workers, *(e["id"] for e in await fleet.sql("TABLE coordinators"))]:
        await fleet.redis_command("LPUSH", mailbox_name(process), pickled)

    for service in (*fleet.coordinators, fleet.workers[0]):
        await service.says("Dropped mail")
    await fleet.workers[0].says("application/x-python-serialize")
    assert results(await run_step(client, call("read", label="a"))) == ["a"]
    assert not marker.exists()
