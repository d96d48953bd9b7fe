"""A gateway in this process, and a visitor to its console with no browser."""

import asyncio
import re
from contextlib import asynccontextmanager

import aiohttp

from tests.rig.fleet import KEY
from toolrail.lifetime import listen
from toolrail_gateway.gateway import serve_until
from toolrail_gateway.settings import Settings

SECRET = "a secret that all of the tests' gateways share"
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


@asynccontextmanager
async def gateway(address, **settings):
    """Gives its URL."""
    stopping, settings = asyncio.Event(), Settings(address, **{"secret": SECRET} | settings)
    with listen("127.0.0.1", 0) as listener:
        serving = asyncio.create_task(serve_until(stopping, settings, listener))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            stopping.set()
            await serving


class Visitor:
    def __init__(self, url, http):
        self.url, self.http, self.token = url, http, ""

    async def request(self, method, path, **options):
        response = await self.http.request(
            method, self.url + path, allow_redirects=False, **options
        )
        await response.read()
        return response

    async def read(self, path, status=200):
        response = await self.request("GET", path)
        page = await response.text()
        assert response.status == status, page
        if found := re.search('name="csrf" value="(.+?)"', page):
            self.token = found[1]
        return page

    async def post(self, path, /, headers=None, **fields):
        form = {"csrf": self.token} | fields
        return await self.request("POST", path, data=form, headers=headers or {"Origin": self.url})

    async def log_in(self, key=KEY, **fields):
        await self.read("/login")
        return await self.post("/login", key=key, name="tester", **fields)


@asynccontextmanager
async def visitor(url, key=KEY):
    """Logged in, unless `key` is None."""
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
        person = Visitor(url, http)
        if key:
            assert (await person.log_in(key)).status == 303
            await person.read("/")
        yield person
