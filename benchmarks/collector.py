"""An OTLP receiver: `python -m benchmarks.collector PORT`. `/executed` counts the tools' spans."""

import sys

from aiohttp import web

from tests.rig.otlp import Receiver

receiver = Receiver()


async def executed(_: web.Request) -> web.Response:
    return web.json_response(sum(s.proto.name.startswith("execute_tool ") for s in receiver.spans))


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/{signal}", receiver.post)
    app.router.add_get("/executed", executed)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None)
