"""Starting, resuming and finishing a run in its folder."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from msgspec import structs

from yolo_edge.darknet.architectures import DEFAULT_ARCHITECTURE
from yolo_edge.darknet.layers import Convolution
from yolo_edge.darknet.model import DarknetModel
from yolo_edge.datasets import load_dataset, usable
from yolo_edge.datasets.dataset import Dataset, spread
from yolo_edge.datasets.leaks import find_leaks, leak_counts
from yolo_edge.loading.checkpoint import BEST_FILE, Checkpoint, Model
from yolo_edge.loading.published import fetch
from yolo_edge.model.graph import shapes
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import RUNS, new_run_folder, printable, write_atomically
from yolo_edge.support.stored import decode
from yolo_edge.train.cache import ShrunkImages
from yolo_edge.train.detection import DetectionTask
from yolo_edge.train.graph_start import plain_convolutions
from yolo_edge.train.hardware import Hardware, open_hardware
from yolo_edge.train.inputs import input_in_words
from yolo_edge.train.loop import Loop, Task
from yolo_edge.train.pretraining import ClassificationTask, ImageTree, starting_classifier
from yolo_edge.train.records import CURVES_FILE, LAST_FILE, METRICS_FILE, PREDICTIONS_FILE
from yolo_edge.train.settings import RunState, Settings, TrainResult
from yolo_edge.train.starting import is_whole_detector, source_of, starting_detector

log = logging.getLogger(__name__)

DEFAULT_WEIGHTS = "yolox-nano"
_BATCHES = {
    "train": {"cpu": 8, "cuda": 16, "mps": 16},
    "pretrain": {"cpu": 32, "cuda": 64, "mps": 64},
}
# The first layers take much of a CPU's time, and have the least to learn.
_FROZEN_STRIDE_ON_CPU = 8
_CALIBRATION_IMAGES = 1000
_RESULTS = ("best.*", METRICS_FILE, CURVES_FILE, PREDICTIONS_FILE)


def train(settings: Settings, output: Path | None, started: float) -> TrainResult:
    """A new run, in `output` or a fresh folder under ./runs."""
    for path in filter(None, (settings.data, settings.arch, settings.weights)):
        if printable(path) != path:
            raise YoloEdgeError(f"{printable(path)} is not UTF-8, which a run records. Rename it.")
    if output and (output / LAST_FILE).exists():
        raise YoloEdgeError(f"{output} holds a run. Continue it with --resume, or use another -o.")
    if output and (taken := [file for name in _RESULTS for file in output.glob(name)]):
        raise YoloEdgeError(f"Training would overwrite {taken[0]}. Use another -o.")
    with open_hardware() as hardware:
        state = RunState(for_hardware(_with_default_start(settings, hardware), hardware))
        return _run(state, None, output, hardware, started)


def resume(
    command: str, given: Mapping[str, Any], output: Path | None, started: float
) -> TrainResult:
    """Continues the run in `output`, or the newest. `given` settings must be the run's own."""
    with open_hardware() as hardware:
        # Only the first machine has the folder.
        found = _last_checkpoint(command, output) if hardware.leads else None
        shared = hardware.from_leader(found)
        assert shared is not None
        folder, last, state = shared
        for name, value in given.items():
            own = getattr(state.settings, name)
            # The data may have moved. Its classes are checked once it is read.
            if name != "data" and value != own:
                raise YoloEdgeError(
                    f"{folder} was started with {name} {own}, so it cannot resume with {value}. "
                    f"To build on it, start a new run with --weights {folder}."
                )
        state.settings = structs.replace(state.settings, **given)
        if hardware.leads and state.progress >= 1:
            log.info("%s is complete. To train further, start a run with --weights.", folder)
        elif hardware.leads:
            log.info("Resuming %s after epoch %d.", folder, len(state.history))
        return _run(state, last, folder, hardware, started)


def for_hardware(settings: Settings, hardware: Hardware) -> Settings:
    """With the batch and the frozen layers that suit the device, where the user left them open."""
    batch = settings.batch or _BATCHES[settings.command][hardware.device.type]
    return structs.replace(settings, batch=batch, freeze=_freeze(settings, hardware))


def _with_default_start(settings: Settings, hardware: Hardware) -> Settings:
    """Pretrained weights, unless the settings choose a network or the download fails."""
    if settings.command == "pretrain" or settings.weights or settings.needing_a_cfg:
        return settings
    try:
        weights = str(fetch(DEFAULT_WEIGHTS).absolute())
    except YoloEdgeError:
        weights = None
    # All processes have to train the same network.
    if not hardware.agree(weights is None):
        return structs.replace(settings, weights=weights)
    if hardware.leads:
        log.warning(
            "%s could not be downloaded, so %s is trained from scratch.",
            *(DEFAULT_WEIGHTS, DEFAULT_ARCHITECTURE),
        )
    return structs.replace(settings, arch=DEFAULT_ARCHITECTURE)


def _freeze(settings: Settings, hardware: Hardware) -> int:
    """The stride up to which layers stay as they are."""
    if not settings.weights:
        if settings.freeze:
            raise YoloEdgeError("--freeze needs weights to start from. Name them with --weights.")
        return 0
    if settings.freeze is not None:
        return settings.freeze
    # The first layers of a checkpoint may come from a short run, and have more to learn.
    published = Path(settings.weights).suffix.lower() != ".safetensors"
    return _FROZEN_STRIDE_ON_CPU if published and hardware.device.type == "cpu" else 0


def _last_checkpoint(command: str, output: Path | None) -> tuple[Path, Checkpoint, RunState]:
    files = (output or RUNS).glob(LAST_FILE if output else f"*/{LAST_FILE}")
    for file in sorted(files, key=lambda file: -file.stat().st_mtime_ns):
        last = Checkpoint.load(file)
        state = decode(last.state_text, RunState, file)
        if state.settings.command == command:
            return file.parent, last, state
    raise YoloEdgeError(f"{output or RUNS} holds no `{command}` run to resume.")


def _run(
    state: RunState,
    last: Checkpoint | None,
    output: Path | None,
    hardware: Hardware,
    started: float,
) -> TrainResult:
    conf = None
    with ExitStack() as stack:
        task, start = stack.enter_context(_prepared(state, last, hardware))
        hardware.require_room(_activations(start.model), state.settings.batch or 1)
        loop = Loop(task, start, state, hardware, started)
        if output is None and hardware.leads:
            output = new_run_folder(state.settings.command)
        folder = hardware.from_leader(output)
        assert folder is not None
        if hardware.leads:
            stack.enter_context(claimed(folder, fresh=last is None))
            log.info(
                "Training at %s on %s, with %d images and %d more to validate. Results: %s",
                *(input_in_words(start.model), hardware),
                *(task.training_images, task.validation_images, folder),
            )
        try:
            loop.run(folder)
        except KeyboardInterrupt:
            command = state.settings.command
            log.info("Stopped. Continue with `yolo-edge %s --resume -o %s`.", command, folder)
            raise
        except RuntimeError as error:
            # Only CUDA has a type of its own for this. Apple's GPU has just the words.
            if "out of memory" not in str(error):
                raise
            raise YoloEdgeError(
                f"The GPU's memory is too small for --batch {state.settings.batch} at this --size. "
                "Lower one of them."
            ) from error
        if hardware.leads:
            best = Checkpoint.load(folder / BEST_FILE).model
            if isinstance(best, DarknetModel):
                _write_for_darknet(best, folder / BEST_FILE)
            task.conclude(best, state, folder)
            conf = best.description.conf
    return TrainResult(folder, folder / BEST_FILE, state.best_scores, conf, state.history)


@contextmanager
def _prepared(
    state: RunState, last: Checkpoint | None, hardware: Hardware
) -> Iterator[tuple[Task, Checkpoint]]:
    settings = state.settings
    if settings.command == "pretrain":
        tree = ImageTree.read(Path(settings.data), by_name=state.version < 3)
        start = last or Checkpoint(starting_classifier(settings, tree.names))
        _require_same_classes(start, tree.names, settings)
        yield ClassificationTask(settings, tree, start.model.description.input, hardware), start
        return
    source = last.model if last else source_of(settings)
    dataset = _training_data(settings, source, hardware)
    if last:
        model = last.model
    else:
        model = starting_detector(settings, dataset, source)
        settings = state.settings = structs.replace(settings, fine_tuning=is_whole_detector(source))
    del source  # It would stay in memory for the whole run.
    images = tuple(sample.image for sample in spread(dataset.split("train"), _CALIBRATION_IMAGES))
    start = Checkpoint(model, images, state_tensors=last.state_tensors if last else {})
    _require_same_classes(start, dataset.names, settings)
    if all(sample.ignored.all() for sample in dataset.split("val")):
        raise YoloEdgeError(f"The validation images of {dataset.path} have no labelled object.")
    with ShrunkImages(model.description.input) as shrunk:
        yield DetectionTask(settings, dataset, model.description, shrunk, hardware), start


def _training_data(settings: Settings, source: Model | None, hardware: Hardware) -> Dataset:
    """The splits train and val. An automatic val split is one that `source` has not learnt."""
    dataset = load_dataset(Path(settings.data))
    if source and (as_before := dataset.for_models(source.description.trained_on)).unseen:
        dataset = as_before
    if "val" in dataset.splits and hardware.leads:
        given = {name: dataset.split(name) for name in ("train", "val")}
        for line in leak_counts(find_leaks(given), given):
            log.warning("%s `yolo-edge data check %s` lists them.", line, dataset.path)
    return usable(dataset, "train", "val")


def _require_same_classes(start: Checkpoint, names: tuple[str, ...], settings: Settings) -> None:
    if start.model.description.names != names:
        raise YoloEdgeError(f"The classes in {settings.data} have changed since the run began.")


@contextmanager
def claimed(folder: Path, *, fresh: bool) -> Iterator[None]:
    """The system drops the lock with the process, so kill -9 leaves none behind."""
    folder.mkdir(parents=True, exist_ok=True)
    taken = YoloEdgeError(f"Another run is using {folder}.")
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise taken from None
    with lock:
        if fresh and (folder / LAST_FILE).exists():
            raise taken
        for leftover in folder.glob(".*.safetensors.*.tmp"):
            leftover.unlink()
        yield


def _activations(model: Model) -> int:
    """How many values the convolutions give for one image."""
    if isinstance(model, DarknetModel):
        layers = (layer for layer in model.graph.layers if isinstance(layer, Convolution))
        return sum(math.prod(layer.shape) for layer in layers)
    found = shapes(model.proto)
    return sum(math.prod(found[name]) for name in plain_convolutions(model.proto.graph))


def _write_for_darknet(model: DarknetModel, best: Path) -> None:
    if model.description.class_activation == "softmax":
        log.info("No .weights file is written, because Darknet's [yolo] layer has no softmax.")
        return
    if model.description.input.warp:
        log.info("No .weights file is written, because Darknet cannot apply the model's warp.")
        return
    names = "".join(f"{name}\n" for name in model.description.names)
    contents = {
        ".cfg": model.cfg.encode(),
        ".names": names.encode(),
        ".weights": model.weights.to_bytes(model.graph),
    }
    for suffix, content in contents.items():
        # One exists only when a complete run is resumed, and the user may have edited it since.
        if not (path := best.with_suffix(suffix)).exists():
            write_atomically(path, content)
