"""--serve: gives the web server each source's newest result."""

from yolo_edge.streams.outputs.outlet import Sink
from yolo_edge.streams.outputs.setup import Setup
from yolo_edge.streams.result import Result
from yolo_edge.streams.web import activity
from yolo_edge.streams.web.editor import Editor
from yolo_edge.streams.web.mistakes import Mistakes
from yolo_edge.streams.web.server import Server
from yolo_edge.streams.web.views import SourceView


def sinks(setup: Setup) -> list[Sink]:
    return [LivePage(setup)]


class LivePage(Sink):
    name = "The live page"
    preview = needs_pixels = True
    reported = False
    depth = 1

    def __init__(self, setup: Setup) -> None:
        self._views = {feed.name: SourceView() for feed in setup.feeds}
        config = setup.config
        routes = [*activity.routes(setup), *Editor(setup).routes()]
        self._collection = setup.collection
        self._server = Server(str(config.serve), config.token, self._views, setup.report, routes)
        mistakes = Mistakes(self._collection, list(self._views.values()), self._server.run_id)
        self._server.add_routes(mistakes.routes())

    def begin(self) -> None:
        self._server.start()

    def write(self, result: Result) -> None:
        self._views[result.source].show(result)

    def close(self) -> None:
        """The page stays up while the other outputs finish."""

    def end(self) -> None:
        self._server.stop()
        self._collection.close()
