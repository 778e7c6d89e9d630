"""--collect: keeps frames that are worth labelling, on the side of a run."""

from contextlib import ExitStack

from yolo_edge.streams.collecting.picking import Picker
from yolo_edge.streams.outputs.outlet import Sink
from yolo_edge.streams.outputs.setup import Setup
from yolo_edge.streams.result import Result


def sinks(setup: Setup) -> list[Sink]:
    return [Collector(setup)]


class Collector(Sink):
    name = "The collection"
    # It needs few of a camera's frames, so skipping some while it saves one is no fault.
    preview = paced = needs_pixels = True
    reported = False
    depth = 2

    def __init__(self, setup: Setup) -> None:
        self._collection = setup.collection
        setup.claims.claim_series(self._collection.folder / "images", repeatable=False)
        gap = setup.config.collect_gap
        self._pickers = {feed.name: Picker(self._collection, gap) for feed in setup.feeds}

    def begin(self) -> None:
        self._collection.open()

    def write(self, result: Result) -> None:
        self._pickers[result.source].see(result)

    def close(self) -> None:
        with ExitStack() as finishing:  # One that fails does not hold up the others.
            for picker in self._pickers.values():
                finishing.callback(picker.finish)

    def end(self) -> None:
        self._collection.close()
