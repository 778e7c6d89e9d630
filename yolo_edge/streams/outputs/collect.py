"""--collect: keeps frames that are worth labelling, on the side of a run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from yolo_edge.streams.collecting.picking import Picker
from yolo_edge.streams.outputs.outlet import Sink, problem_of
from yolo_edge.streams.outputs.setup import Setup
from yolo_edge.streams.result import Result
from yolo_edge.support.errors import YoloEdgeError

log = logging.getLogger(__name__)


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
        self._problem = ""

    def begin(self) -> None:
        self._collection.open()

    def write(self, result: Result) -> None:
        with self._warning_once():
            self._pickers[result.source].see(result)

    def close(self) -> None:
        for picker in self._pickers.values():
            with self._warning_once():
                picker.finish()

    def end(self) -> None:
        self._collection.close()

    @contextmanager
    def _warning_once(self) -> Iterator[None]:
        try:
            yield
        except (OSError, YoloEdgeError) as error:
            # Most results save nothing, so the outlet would take each as a sign of recovery.
            if self._problem != (problem := problem_of(error)):
                log.warning("%s is losing frames. %s", self.name, problem)
            self._problem = problem
