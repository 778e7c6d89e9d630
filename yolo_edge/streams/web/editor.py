"""The routes by which the page reads and changes a source's lines, zones and masks."""

import asyncio

import msgspec
from aiohttp import web

from yolo_edge.streams.edits import Drawing, NotSavedError, OutdatedError
from yolo_edge.streams.outputs.setup import Setup
from yolo_edge.streams.shapes import Shapes, configured
from yolo_edge.support.errors import YoloEdgeError

_STATUS_OF: dict[type, int] = {OutdatedError: 409, NotSavedError: 500}


class _Change(msgspec.Struct):
    revision: str
    shapes: Shapes


class Editor:
    def __init__(self, setup: Setup) -> None:
        self._edits, self._counting = setup.edits, setup.counting

    def routes(self) -> list[web.RouteDef]:
        path = r"/shapes/{source:\d{1,3}}"
        return [web.get(path, self._get), web.put(path, self._put)]

    async def _get(self, request: web.Request) -> web.Response:
        return self._reply(self._edits.drawings[self._number(request)])

    async def _put(self, request: web.Request) -> web.Response:
        number = self._number(request)
        try:
            change = msgspec.json.decode(await request.read(), type=_Change)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return web.Response(status=400, text=f"The request is not valid: {error}.")
        try:
            drawing = await asyncio.to_thread(
                self._edits.change, number, change.shapes, change.revision
            )
        except YoloEdgeError as error:
            return web.Response(status=_STATUS_OF.get(type(error), 400), text=str(error))
        return self._reply(drawing)

    def _number(self, request: web.Request) -> int:
        number = int(request.match_info["source"])
        if number >= len(self._edits.drawings):
            raise web.HTTPNotFound(text=f"There is no source {number}.")
        return number

    def _reply(self, drawing: Drawing) -> web.Response:
        reply = {
            "revision": drawing.revision,
            "shapes": drawing.shapes,
            "configured": configured(drawing.source),
            "edited": drawing.is_edited,
            "notes": drawing.notes,
            "classes": list(self._counting.names),
            "kept_classes": drawing.kept_classes(self._counting.names),
        }
        return web.json_response(msgspec.to_builtins(reply))
