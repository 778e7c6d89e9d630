"""Tracks and counts the detections that a run has saved, without the model or the video."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from yolo_edge.images.masks import Masks
from yolo_edge.model.names import class_ids
from yolo_edge.streams.config import REPLAY_OPTIONS, RunConfig, RunSource, read_config
from yolo_edge.streams.counting.counters import Counting, Counts, Watched
from yolo_edge.streams.edits import SUFFIX, restored
from yolo_edge.streams.outputs.courier import Courier
from yolo_edge.streams.outputs.setup import Setup
from yolo_edge.streams.report import Report
from yolo_edge.streams.result import Result
from yolo_edge.streams.saved import read_saved
from yolo_edge.streams.shapes import split
from yolo_edge.support import kinds
from yolo_edge.support.class_conf import ClassConf
from yolo_edge.support.errors import YoloEdgeError, some
from yolo_edge.support.limits import MAX_CLASSES, require_within
from yolo_edge.support.secrets import redact

log = logging.getLogger(__name__)

MAX_SEQUENCES = 10_000
_OUTPUTS = ("jsonl", "events", "counts")


def replay(
    detections: str | PathLike[str],
    config: str | PathLike[str] | None = None,
    *,
    prints: bool = False,
    **options: Any,
) -> dict[str, Counts]:
    """Gives the counts of each source that has lines or zones.

    `options` are those of `yolo-edge replay`. They win over the config file, of which only the
    options for counting are used: a replay never writes to the outputs of a service.
    With `prints` and no output, the events go to standard output, or else the tracked frames.
    """
    if unknown := [name for name in options if name not in REPLAY_OPTIONS]:
        raise YoloEdgeError(f"There is no option {unknown[0]!r}. Use {', '.join(REPLAY_OPTIONS)}.")
    path = kinds.EXISTING_FILE.check("The saved detections", detections)
    files = [] if config is None else [kinds.EXISTING_FILE.check("config", config)]
    settings = (read_config(files[0]) if files else RunConfig()).changed(**options)
    labels, live = _survey(path)
    chosen = {name: _options_of(name, settings) for name in live}
    if files and settings.store:
        edits_file = settings.store.with_suffix(SUFFIX)
        only_masks = bool(options.get("line") or options.get("zone"))
        chosen = {
            name: _with_edits(name, each, edits_file, only_masks) for name, each in chosen.items()
        }
    if not any(each.track or each.line or each.zone for each in chosen.values()):
        raise YoloEdgeError(
            f"Nothing is tracked in {some(list(live))}. Give --track, --line or --zone, "
            "or a config file whose sources have those names."
        )
    names = _names(labels, list(chosen.values()))
    watched = [
        Watched(name, each, live[name], conf=each.conf, rate=each.max_fps)
        for name, each in chosen.items()
    ]
    outputs = {name: options.get(name) for name in _OUTPUTS}
    if prints and not any(outputs.values()):
        outputs["events" if any(each.regions() for each in chosen.values()) else "jsonl"] = "-"
    every = settings.every if outputs["counts"] else options.get("every")
    setup = Setup(
        RunConfig().changed(every=every, **outputs), [], _no_report, [path, *files], watched
    )
    _play(path, names, chosen, setup)
    return setup.counting.counts()


def _play(
    path: Path, names: Sequence[str], chosen: Mapping[str, RunSource | RunConfig], setup: Setup
) -> None:
    counting = setup.counting
    couriers = [Courier(destination, setup.store) for destination in setup.destinations()]
    sinks = setup.sinks(has_audience=True)
    drawn = {polygons: Masks(polygons) for polygons in {each.mask for each in chosen.values()}}
    with ExitStack() as stack:
        stack.callback(setup.store.close)
        counting.begin(names)
        for sink in sinks:
            stack.callback(sink.close)
        for courier in couriers:
            stack.callback(courier.destination.close)
        for saved in read_saved(path, warn=False):
            result = saved.to_result(names)
            options = chosen[result.source]
            result = counting.see(_selected(result, options, drawn[options.mask]))
            _require_store(counting)
            for sink in sinks:
                sink.write(result)
        counting.finish()
        _require_store(counting)
        for courier in couriers:
            courier.send_all()


def _require_store(counting: Counting) -> None:
    if problem := counting.status().problem:
        raise YoloEdgeError(problem)


def _survey(path: Path) -> tuple[dict[int, str], dict[str, bool]]:
    """Checks the whole file. Gives its labels by class id, and whether each source was live."""
    if not path.is_file():
        raise YoloEdgeError(f"{path} is read twice, so it must be a file and not a pipe.")
    labels: dict[int, str] = {}
    live: dict[str, bool] = {}
    for saved in read_saved(path):
        is_live = saved.position is None
        if live.setdefault(saved.sequence, is_live) != is_live:
            raise YoloEdgeError(f"In {path}, only some frames of {saved.sequence} have a position.")
        require_within(path, len(live), "sources", MAX_SEQUENCES)
        for each in (*saved.detections, *saved.faint):
            if labels.setdefault(each.class_id, each.label) != each.label:
                raise YoloEdgeError(
                    f"In {path}, class {each.class_id} is both {labels[each.class_id]!r} and "
                    f"{each.label!r}. Replay each model's results by themselves."
                )
    if not live:
        raise YoloEdgeError(f"{path} holds no frames.")
    return labels, live


def _options_of(name: str, settings: RunConfig) -> RunSource | RunConfig:
    """Those of the config file's source of that name, or of its only source, or the shared ones."""
    for source in settings.sources:
        location = str(source.location)
        if name in (source.name, location, redact(location)):
            return source
    if len(settings.sources) == 1:
        return settings.sources[0]
    for source in settings.sources:
        if source.name is None and Path(str(source.location)).name == Path(name).name:
            return source  # a file that the run named from another folder
    if settings.sources:
        log.warning("The config file has no source named %s.", name)
    return settings


def _with_edits(
    name: str, options: RunSource | RunConfig, path: Path, only_masks: bool
) -> RunSource | RunConfig:
    """With the lines, zones and masks that the service goes by, after edits on its live page."""
    if not isinstance(options, RunSource):
        return options
    (drawing,) = restored(path, [(options.name or name, options)])
    lines, zones, masks = split(drawing.shapes, options)
    masked = options.changed(mask=masks)
    return masked if only_masks else masked.changed(line=lines, zone=zones)


def _names(labels: Mapping[int, str], chosen: Sequence[RunSource | RunConfig]) -> list[str]:
    """The model's classes, as far as they are known. One that was never found counts as 0."""
    wanted = [name for each in chosen for name in each.classes or ()]
    wanted += [key for each in chosen for key, _ in ClassConf.of(each.conf).by_class]
    wanted += [name for each in chosen for region in each.regions() for name in region.classes]
    numbers = [int(name) for name in wanted if str(name).isdecimal()]
    require_within("The choice of classes", max(numbers, default=0), "as an id", MAX_CLASSES)
    count = max([*labels, *numbers], default=-1) + 1
    names = [labels.get(class_id, str(class_id)) for class_id in range(count)]
    for name in dict.fromkeys(map(str, wanted)):
        if not name.isdecimal() and name.casefold() not in map(str.casefold, names):
            log.warning("No %r was saved, only %s.", name, some(list(labels.values())))
            names.append(name)
    return names or [""]


def _selected(result: Result, options: RunSource | RunConfig, masks: Masks) -> Result:
    """Without unwanted and masked boxes, and with those that score under `conf` among the faint."""
    found, conf = result.with_faint(), ClassConf.of(options.conf)
    over = np.arange(len(found)) < len(result.detections)
    if conf.default is not None:
        over = found.confidence >= np.float32(conf.default)
    for key, threshold in conf.by_class:
        of_class = np.isin(found.class_id, class_ids(result.names, [key]))
        over[of_class] = found.confidence[of_class] >= np.float32(threshold)
    wanted = np.full(len(found), True)
    if options.classes is not None:
        wanted = np.isin(found.class_id, class_ids(result.names, options.classes))
    if options.mask:
        wanted &= ~masks.hide(found.xyxy, (result.frame.width, result.frame.height))
    rows = np.concatenate([np.flatnonzero(wanted & over), np.flatnonzero(wanted & ~over)])
    rows = rows[: options.given().get("max_det")]
    return replace(result, detections=found[rows[over[rows]]], faint=found[rows[~over[rows]]])


def _no_report() -> Report:
    raise AssertionError("Only the live page asks for a report, and a replay has none.")
