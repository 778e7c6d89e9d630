"""The HTTP server. It sends each source's newest result, so no viewer can slow detection."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.resources import files
from secrets import token_hex

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from yolo_edge.streams.report import Report
from yolo_edge.streams.web.access import OPEN_FILES, Access
from yolo_edge.streams.web.metrics import registry
from yolo_edge.streams.web.views import SourceView

log = logging.getLogger(__name__)

# Seconds for which /status?wait is held back, and for which open pages are served after the end.
_STATUS_EVERY, _FAREWELL = 1.0, 0.3
# aiohttp would log a malformed request whole, token and all.
_SILENT = logging.Logger("silent", logging.CRITICAL)
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src blob: data:; media-src blob:; base-uri 'none'; form-action 'none'"
)


class Server:
    """Takes its port when it is made, and answers from `start` to `stop`."""

    def __init__(
        self,
        address: str,
        token: str | None,
        views: Mapping[str, SourceView],
        report: Callable[[], Report],
        more_routes: Sequence[web.RouteDef],
    ) -> None:
        self._access = Access(token)
        self._socket = self._access.listen(address)
        self._views = views
        self._report = report
        self._more_routes = list(more_routes)
        self._metrics = registry(report)
        # Sources go by number, which after a restart may mean another camera.
        self.run_id = token_hex(8)
        self._watched_at = -math.inf
        self._loop = asyncio.new_event_loop()
        self._ended = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="server", daemon=True)

    def add_routes(self, routes: Sequence[web.RouteDef]) -> None:
        """Before `start`."""
        self._more_routes += routes

    def start(self) -> None:
        self._thread.start()
        host, port = self._socket.getsockname()[:2]
        log.info("The live page is at http://%s:%d/", f"[{host}]" if ":" in host else host, port)

    def stop(self) -> None:
        """Open pages first get the last status, so that they can tell an end from a crash."""
        self._loop.call_soon_threadsafe(self._ended.set)
        self._thread.join(_FAREWELL + 0.2)

    def _run(self) -> None:
        self._loop.run_until_complete(self._serve())
        self._loop.close()

    async def _serve(self) -> None:
        app = web.Application(middlewares=[self._guard])
        app.router.add_get("/", self._page)
        app.router.add_get(r"/static/{name:[a-z_]+\.(?:js|css)}", self._static, name=OPEN_FILES)
        app.router.add_get("/status", self._status)
        app.router.add_get(r"/picture/{source:\d{1,3}}.jpg", self._picture)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/metrics", self._prometheus)
        app.add_routes(self._more_routes)
        runner = web.AppRunner(
            app, access_log=None, logger=_SILENT, shutdown_timeout=0.1, keepalive_timeout=30
        )
        await runner.setup()
        await web.SockSite(runner, self._socket).start()
        await self._ended.wait()
        if time.monotonic() - self._watched_at < 3 * _STATUS_EVERY:
            await asyncio.sleep(_FAREWELL)
        await runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._access.check(request)
        response = await handler(request)
        response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
        return response

    async def _page(self, _: web.Request) -> web.Response:
        page = (files(__package__) / "page.html").read_text("utf-8")
        return web.Response(
            text=page, content_type="text/html", headers={"Content-Security-Policy": _POLICY}
        )

    async def _static(self, request: web.Request) -> web.Response:
        file = files(__package__) / request.match_info["name"]
        if not file.is_file():
            return web.Response(status=404)
        kind = "text/css" if file.name.endswith(".css") else "text/javascript"
        return web.Response(text=file.read_text("utf-8"), content_type=kind)

    async def _status(self, request: web.Request) -> web.Response:
        """With `wait`, it answers after a second, or at once when the run ends."""
        self._watched_at = time.monotonic()
        if "wait" in request.query:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._ended.wait(), _STATUS_EVERY)
        report = self._report()
        sources = [asdict(source) | self._views[source.name].facts() for source in report.sources]
        more = {"run": self.run_id, "health": report.health, "sources": sources}
        return web.json_response(asdict(report) | more)

    async def _picture(self, request: web.Request) -> web.Response:
        views, number = list(self._views.values()), int(request.match_info["source"])
        if number >= len(views) or request.query.get("run", self.run_id) != self.run_id:
            return web.Response(status=404)
        picture = await views[number].picture(request.query.get("after"), "plain" in request.query)
        if not picture:
            return web.Response(status=204)
        serial, jpeg = picture
        return web.Response(body=jpeg, content_type="image/jpeg", headers={"X-Frame": serial})

    async def _health(self, _: web.Request) -> web.Response:
        report = self._report()
        states = {source.name: source.state for source in report.sources}
        drifted = {"drifted": [source.name for source in report.drifted]} if report.drifted else {}
        return web.json_response(
            {"status": report.health, "sources": states, **drifted},
            status=200 if report.health in ("ok", "degraded") else 503,
        )

    async def _prometheus(self, _: web.Request) -> web.Response:
        body = generate_latest(self._metrics)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
