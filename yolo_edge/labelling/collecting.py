"""The work of `yolo-edge data collect`."""

import logging
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from yolo_edge.detections import Detections, Thresholds
from yolo_edge.detector import AnyPath, Detector
from yolo_edge.images.frames import Frame
from yolo_edge.labelling.options import COLLECT_RUN_OPTIONS, CollectOptions
from yolo_edge.loading.options import DetectorOptions, ModelOptions
from yolo_edge.model.description import Description
from yolo_edge.runtime.backend import Pending
from yolo_edge.sources.options import AnySource, SourceOptions
from yolo_edge.streams.collecting.collection import Collection, Rules
from yolo_edge.streams.collecting.options import LOOKS_A_SECOND
from yolo_edge.streams.collecting.picking import Picker
from yolo_edge.streams.collecting.records import CollectedFrame
from yolo_edge.streams.collecting.worth import LEAST_SCORE
from yolo_edge.streams.config import RunConfig, read_config
from yolo_edge.streams.scheduler import BatchDetector, Streams
from yolo_edge.support import kinds
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.signals import stopping_on_signals

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collected:
    """`frames` are all that `folder` now holds, in the order of source and time.

    `added` of them are from this call, and the disk cap deleted `displaced` earlier ones for them.
    `problems` says why a source gave none or only some of its frames.
    """

    folder: Path
    frames: list[CollectedFrame] = field(repr=False)
    added: int
    displaced: int
    interrupted: bool
    problems: tuple[str, ...]


def collect(
    model: AnyPath | Detector | None = None,
    sources: AnySource | Iterable[AnySource] | None = None,
    output: AnyPath | None = None,
    *,
    config: AnyPath | None = None,
    **options: Any,
) -> Collected:
    """Keeps frames that are worth labelling in the folder `output`, as `data collect` does.

    Files are read to their end. Live sources are read for `duration` seconds, or without one until
    `frames` are kept. Ctrl-C and SIGTERM end it early, and lose nothing. With a `model`, the frames
    that it is unsure of are preferred. `config` is a config file of `run`, whose sources and model
    are used. `options` are the command's other options.
    """
    own = {name: value for name, value in options.items() if name not in COLLECT_RUN_OPTIONS}
    chosen = CollectOptions.from_keywords(own)
    if output is None:
        raise YoloEdgeError('Name a folder, as in collect(sources="gate.mp4", output="frames").')
    run = _run_config(model, sources, config, {k: options[k] for k in options.keys() - own})
    with ExitStack() as stack:
        # A gap under a look's length asks for every frame.
        rate = LOOKS_A_SECOND if chosen.gap >= 1 / LOOKS_A_SECOND else None
        streams = stack.enter_context(Streams(run.sources, max_fps=rate))
        collection = Collection(kinds.check_path("output", output), _rules(chosen, streams))
        detector: BatchDetector = model if isinstance(model, Detector) else _NoModel()
        if run.model:
            sizes = streams.frame_sizes()
            loaded = Detector(run.model, frame_sizes=sizes, **run.detector_options())
            detector = stack.enter_context(loaded)
        streams.check(detector)
        collection.open()
        stack.callback(collection.close)
        interrupted = _gather(streams, detector, collection, chosen)
        problems = tuple(
            f"{status.name}: {status.problem or 'No frame came.'}"
            for status in streams.status()
            if status.state == "failed" or not status.frames
        )
    added, displaced = len(collection.added), collection.displaced
    return Collected(collection.folder, collection.frames, added, displaced, interrupted, problems)


def _run_config(
    model: AnyPath | Detector | None,
    sources: AnySource | Iterable[AnySource] | None,
    config: AnyPath | None,
    options: dict[str, Any],
) -> RunConfig:
    """The sources and the model, as `run` would take them. An open Detector is left out."""
    run = read_config(kinds.EXISTING_FILE.check("config", config)) if config else RunConfig()
    is_open = isinstance(model, Detector)
    # Its outputs are left out, and so is its `frames`, which ends a run.
    kept = {*SourceOptions.declared(), *DetectorOptions.declared(), "camera_size", "model"}
    kept -= {"frames", "model"} if is_open else {"frames"}
    settings = {name: value for name, value in run.given().items() if name in kept}
    run = RunConfig(sources=tuple(each.changed(frames=None) for each in run.sources), **settings)
    run = run.changed(sources=sources, model=None if is_open else model, **options)
    if not run.sources:
        raise YoloEdgeError("Name a source, such as --camera 0 or --source video.mp4.")
    typed = [name for name, value in options.items() if value is not None]
    if is_open and (fixed := [name for name in typed if name in ModelOptions.declared()]):
        raise YoloEdgeError(f"Give {', '.join(fixed)} to the Detector itself.")
    if not is_open and not run.model:
        needing = [name for name in typed if name in (*DetectorOptions.declared(), "mask")]
        needing += ["blur" for source in run.sources if source.blur]
        if needing:
            raise YoloEdgeError(f"--{needing[0].replace('_', '-')} needs a model. Name one.")
        unset = dict.fromkeys(("classes", "conf", "tile", "agnostic_nms"))
        return RunConfig(sources=tuple(source.changed(**unset) for source in run.sources))
    return run


def _rules(chosen: CollectOptions, streams: Streams) -> Rules:
    return Rules(
        frames=chosen.frames,
        max_disk=kinds.disk_bytes("max_disk", chosen.max_disk) if chosen.max_disk else None,
        least_change=chosen.least_change,
        max_side=chosen.max_side,
        neighbours=chosen.neighbours,
        blurred={feed.name: feed.source.blur or () for feed in streams.feeds},
    )


def _gather(
    streams: Streams, detector: BatchDetector, collection: Collection, chosen: CollectOptions
) -> bool:
    """Reads the sources until there is a reason to stop, and says whether that was a signal."""
    signals: list[bool] = []
    pickers = {feed.name: Picker(collection, chosen.gap) for feed in streams.feeds}
    for feed in streams.feeds:
        feed.faint_conf = LEAST_SCORE
    files = [feed for feed in streams.feeds if not feed.reader.live]
    ends_when_full = len(files) < len(streams.feeds) and chosen.duration is None
    deadline = time.monotonic() + (chosen.duration or np.inf)
    with (
        stopping_on_signals(lambda: signals.append(True)),
        tqdm(desc="Collecting", unit=" frames seen", disable=None, leave=False) as progress,
    ):
        for batch in streams.batches(detector):
            for result in batch:
                pickers[result.source].see(result)
            progress.set_postfix_str(f"{len(collection.added)} kept", refresh=False)
            progress.update(len(batch))
            is_full = len(collection.added) >= chosen.frames and all(f.exhausted for f in files)
            if signals or time.monotonic() >= deadline or (ends_when_full and is_full):
                break
        for feed in files:
            if not feed.exhausted:
                log.warning("%s was not read to its end.", feed.name)
        for picker in pickers.values():
            picker.finish()
    return bool(signals)


class _NoModel:
    """Finds nothing, so that sources are read in the same way with a model and without."""

    names = ("",)
    conf, max_batch = 1.0, 1
    backend = precision = ""
    thresholds = Thresholds()
    calibrated_on = None

    @property
    def description(self) -> Description:
        raise YoloEdgeError("This option needs a model. Name one.")

    def start(self, images: Sequence[Frame], /, **_: Any) -> Pending:
        boxes, scores = np.zeros((0, 4), np.float32), np.zeros(0, np.float32)
        return lambda: [Detections(boxes, scores, np.zeros(0, np.int32)) for _ in images]
