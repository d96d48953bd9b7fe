import sys
import textwrap

import pytest

from toolrail import resources, tool
from toolrail.errors import DefinitionError
from toolrail_worker.runner.app import load_app
from toolrail_worker.runner.needs import needs_in_a_worker

STORE = """
from toolrail import resource

@resource
def model(): return 1

@resource
def pool(): yield 2

def connect(ctx): return ctx.resource(pool)
"""
HEADER = """
import functools, pydantic, store
from store import *
from toolrail import Context, resource, tool
"""
FEED = "@resource\nasync def feed(): return 1\n"
TOOL = "@tool\ndef t(ctx: Context): "


@pytest.fixture
def needs(tmp_path, monkeypatch):
    def of(source):
        (tmp_path / "store.py").write_text(STORE)
        (tmp_path / "needy.py").write_text(HEADER + textwrap.dedent(source))
        found = needs_in_a_worker(load_app(str(tmp_path / "needy.py")).tools.values())
        return " ".join(each.name for each in found["t"])

    others = resources.defined[:]
    resources.defined.clear()
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield of
    resources.defined[:] = others
    for name in ("store", "needy"):
        del sys.modules[name]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (TOOL + "return ctx.user.model", ""),
        ("@tool\ndef t(): return model", ""),
        (TOOL + "ctx.resource(model)", "model"),
        (TOOL + "ctx.resource(store.model)", "model"),
        (TOOL + "store.connect(ctx)", "pool"),
        (TOOL + "[(lambda: connect(ctx))() for _ in 'a']", "pool"),
        ("BY_NAME = {'a': [model]}\n" + TOOL + "ctx.resource(BY_NAME['a'][0])", "model"),
        ("get = functools.cache(connect)\n" + TOOL + "get(ctx)", "pool"),
        ("get = functools.partial(connect)\n" + TOOL + "get(ctx)", "pool"),
        ("@tool\ndef u(ctx: Context): connect(ctx)\n" + TOOL + "u(ctx)", "pool"),
        ("@tool(check=lambda ctx: connect(ctx))\ndef t(): ...", "pool"),
        ("def h(ctx: Context, job): connect(ctx)\n@tool(on_cancel=h)\ndef t(): ...", "pool"),
        (TOOL + "import json, wave", ""),
        (FEED + "@tool\nasync def t(ctx: Context): ...", "feed"),
        (FEED + "@tool(effect='read')\nasync def t(ctx: Context): ...", ""),
        (FEED + "@tool(resources=[])\nasync def t(ctx: Context): ...", ""),
        (TOOL + "from later import anything", "model pool"),
        (TOOL + "ctx.resource(getattr(store, ctx.user))", "model pool"),
        (TOOL + "ctx.resource(globals()[ctx.user])", "model pool"),
        (TOOL + "ctx.resource(eval(ctx.user))", "model pool"),
        ("@tool(resources=[pool])\ndef t(ctx: Context): eval('')", "pool"),
        ("@resource\ndef setup(): yield\n@tool\ndef t(): ...", "setup"),
        ("@resource\ndef setup():\n global X\n X = 1\n return X\n@tool\ndef t(): ...", "setup"),
        (
            "@resource\ndef setup(): yield\n@tool(resources=[setup])\ndef u(): ...\n" + TOOL + "0",
            "",
        ),
        ("@resource\ndef setup():\n store.x = 1\n return 1\n@tool\ndef t(): ...", "setup"),
        ("@resource\ndef setup():\n store.bind(1)\n yield 1\n@tool\ndef t(): ...", "setup"),
        ("@resource\ndef setup():\n 'Doc'\n x = []\n x.sort()\n yield x\n" + TOOL + "0", ""),
        (
            """
            @resource
            def setup():
                global X
                yield (X := 1)
            @tool
            def u(ctx: Context): ctx.resource(setup)
            @tool
            def t(): return X
            """,
            "setup",
        ),
        (
            """
            def make(which):
                def t(ctx: Context): ctx.resource(which)
                return tool(t)
            t = make(pool)
            """,
            "pool",
        ),
        (
            """
            class Repository:
                def find(self, ctx): connect(ctx)
            class Service:
                def __init__(self): self.orders = Repository()
                def t(self, ctx: Context): self.orders.find(ctx)
            t = tool(Service().t)
            """,
            "pool",
        ),
        (
            """
            class Order(pydantic.BaseModel):
                def save(self, ctx): connect(ctx)
            @tool
            def t(ctx: Context, orders: "list[Order]"): orders[0].save(ctx)
            """,
            "pool",
        ),
    ],
)
def test_a_tool_needs_what_its_code_can_reach(needs, source, expected):
    assert needs(source) == expected


@pytest.mark.parametrize("wrong", ["model", [print], 3])
def test_only_resources_can_be_declared(wrong):
    with pytest.raises(DefinitionError, match="@resource"):
        tool(resources=wrong, name="t")(lambda: None)
