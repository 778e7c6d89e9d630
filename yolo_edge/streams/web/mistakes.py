"""The route by which the page saves a frame that the model got wrong, for labelling."""

import asyncio
from collections.abc import Sequence

from aiohttp import web

from yolo_edge.streams.collecting.collection import Collection
from yolo_edge.streams.collecting.glimpses import Glimpse
from yolo_edge.streams.collecting.records import IMAGES
from yolo_edge.streams.outputs.outlet import problem_of
from yolo_edge.streams.result import Result
from yolo_edge.streams.web.views import SourceView
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import printable


class Mistakes:
    def __init__(self, collection: Collection, views: Sequence[SourceView], run_id: str) -> None:
        self._collection, self._views, self._run_id = collection, views, run_id
        # By source, the last frame's time and file, so that a second press saves no copy.
        self._saved: dict[str, tuple[float, str]] = {}
        self._turn = asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        return [web.post(r"/mistakes/{source:\d{1,3}}", self._post)]

    async def _post(self, request: web.Request) -> web.Response:
        number = int(request.match_info["source"])
        if number >= len(self._views):
            raise web.HTTPNotFound(text=f"There is no source {number}.")
        if request.query.get("run", self._run_id) != self._run_id:
            raise web.HTTPConflict(text="The service has restarted since that picture.")
        if (result := self._views[number].shown(request.query.get("frame"))) is None:
            raise web.HTTPConflict(text="There is no picture yet.")
        try:
            async with self._turn:
                image = await asyncio.to_thread(self._save, result)
        except (OSError, YoloEdgeError) as error:
            raise web.HTTPInsufficientStorage(text=printable(problem_of(error))) from None
        folder = printable((self._collection.folder / IMAGES).absolute())
        return web.json_response({"image": image, "folder": folder})

    def _save(self, result: Result) -> str:
        time, image = self._saved.get(result.source, (None, ""))
        if time != result.time:
            self._collection.open()
            image = self._collection.add(Glimpse(result, "mistake", doubt=1.0)).image
            self._saved[result.source] = (result.time, image)
        return image
