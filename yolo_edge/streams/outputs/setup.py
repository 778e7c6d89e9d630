"""Finds the outputs that a run's options ask for, and gives them what they share."""

import logging
import pkgutil
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from yolo_edge.streams import outputs
from yolo_edge.streams.collecting.collection import Collection, Rules
from yolo_edge.streams.collecting.options import DEFAULT_MAX_DISK
from yolo_edge.streams.config import RunConfig, RunSource
from yolo_edge.streams.counting.counters import Counting, Watched
from yolo_edge.streams.counting.places import default_store
from yolo_edge.streams.counting.store import Store
from yolo_edge.streams.edits import SUFFIX, Edits
from yolo_edge.streams.feed import Feed
from yolo_edge.streams.outputs.claims import Claims, is_repeatable
from yolo_edge.streams.outputs.courier import Destination
from yolo_edge.streams.outputs.disk_cap import DiskCap
from yolo_edge.streams.outputs.outlet import Sink
from yolo_edge.streams.report import Report
from yolo_edge.support import kinds
from yolo_edge.support.errors import YoloEdgeError

log = logging.getLogger(__name__)

_DEFAULT_EVERY = 15 * 60.0


class Setup:
    """What an output may use to make its sinks. Making them must write nothing."""

    def __init__(
        self,
        config: RunConfig,
        feeds: Sequence[Feed],
        report: Callable[[], Report],
        other_inputs: Sequence[Path],
        watched: Sequence[Watched] = (),
    ) -> None:
        """`watched` are sources to count that have no feed, as in a replay."""
        self.config = config
        self.feeds = feeds
        self.report = report
        inputs = [*other_inputs, *filter(None, (config.model, config.cfg, config.names))]
        for feed in feeds:
            inputs += [*feed.reader.files, *feed.reader.pipeline_files]
        self.claims = Claims(inputs)
        limit = config.max_disk_bytes()
        self.cap = DiskCap(limit, spare=self.claims.is_input) if limit else None
        self.is_live = any(feed.reader.live for feed in feeds)
        self.is_repeatable = all(is_repeatable(feed.reader) for feed in feeds)
        self._store_path = config.store or default_store(None, (feed.name for feed in feeds))
        self.store = Store()  # A run on files must not touch a service's events.
        if self.is_live:
            self.claims.reserve(self._store_path)
            self.store = Store(self._store_path, config.max_store_bytes())
        sources = [*watched, *map(_watched, feeds, config.sources)]
        every = (config.every or _DEFAULT_EVERY) if config.counts else None
        self.counting = Counting(sources, self.store, every)
        self.edits = Edits(self.state_file(SUFFIX), feeds, config.sources, self.counting)
        modules = (module.name for module in pkgutil.iter_modules(outputs.__path__))
        self.named_outputs = [name for name in modules if _is_set(getattr(config, name, None))]

    def state_file(self, suffix: str) -> Path:
        """A place beside the store, for more that must outlast a restart."""
        return self._store_path.with_suffix(suffix)

    @cached_property
    def collection(self) -> Collection:
        """That of --collect, or else a folder for the mistakes that are saved on the live page."""
        given = self.config.collect_max_disk
        rules = Rules(
            max_disk=kinds.disk_bytes("collect_max_disk", given) if given else DEFAULT_MAX_DISK,
            is_default_cap=not given,
            blurred={feed.name: feed.source.blur or () for feed in self.feeds},
        )
        return Collection(self.config.collect or self.state_file(".mistakes"), rules)

    def sinks(self, has_audience: bool = False) -> list[Sink]:
        """With `has_audience`, a program takes the results, so no output is needed."""
        config = self.config
        if config.segment and not (config.save or config.record):
            raise YoloEdgeError("--segment needs --save or --record.")
        if self.cap and not (config.save or config.jsonl or config.clips or config.record):
            hint = " A collection's cap is --collect-max-disk." if config.collect else ""
            raise YoloEdgeError(f"--max-disk needs --save, --jsonl, --clips or --record.{hint}")
        if "collect_gap" in config.given() and not config.collect:
            raise YoloEdgeError("--collect-gap needs --collect.")
        if config.collect_max_disk and not config.collect and config.serve is None:
            raise YoloEdgeError("--collect-max-disk needs --collect or --serve.")
        if not self.named_outputs and config.show is None and not has_audience:
            return [_default_sink()]
        return self._made_by_outputs("sinks")

    def destinations(self) -> list[Destination]:
        config = self.config
        if config.every and not config.counts:
            raise YoloEdgeError("--every needs --counts.")
        # On the live page, lines and zones may yet be drawn.
        if not self.counting.has_regions and config.serve is None:
            for name in ("events", "counts", "webhook", "clips"):
                if name in self.named_outputs:
                    raise YoloEdgeError(f"--{name} needs a --line or a --zone.")
        return self._made_by_outputs("destinations")

    def _made_by_outputs(self, function: str) -> list[Any]:
        modules = (import_module(f"{outputs.__name__}.{name}") for name in self.named_outputs)
        makers = (getattr(module, function) for module in modules if hasattr(module, function))
        return [made for make in makers for made in make(self)]


def _watched(feed: Feed, source: RunSource) -> Watched:
    return Watched(
        feed.name,
        source,
        live=feed.reader.live,
        conf=source.conf,
        rate=min(filter(None, (source.max_fps, source.fps)), default=None),
        want_faint=lambda conf: setattr(feed, "faint_conf", conf),
    )


def _is_set(option: object) -> bool:
    return option is not None and option is not False  # Port 0 is set.


def _default_sink() -> Sink:
    from yolo_edge.streams.outputs.jsonl import StandardOutput
    from yolo_edge.streams.outputs.show import Window, has_display

    if has_display():
        try:
            return Window(alone=True)
        except YoloEdgeError as error:
            log.warning("%s", error)
    log.info("With no display and no output named, results go to standard output.")
    return StandardOutput()
