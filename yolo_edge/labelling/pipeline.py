"""The work of `yolo-edge data label`."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout
from tqdm import tqdm

from yolo_edge.datasets.model_labels import ImageLabels, ScoredBox
from yolo_edge.datasets.origins import Origin
from yolo_edge.detections import Detections
from yolo_edge.detector import AnyPath, Detector
from yolo_edge.images.files import images_under, is_image
from yolo_edge.labelling.label_files import digest_of
from yolo_edge.labelling.label_set import LabelSet, SetImage
from yolo_edge.labelling.labeller import Labeller
from yolo_edge.labelling.neighbours import collected_frames, neighbours_of
from yolo_edge.labelling.options import LabelOptions
from yolo_edge.loading.models import find_model
from yolo_edge.loading.options import DetectorOptions
from yolo_edge.model.names import class_ids
from yolo_edge.streams.collecting.records import IMAGES
from yolo_edge.streams.collecting.worth import doubt_of
from yolo_edge.support import kinds
from yolo_edge.support.errors import ImageError, YoloEdgeError, some
from yolo_edge.support.files import printable
from yolo_edge.support.secrets import redact
from yolo_edge.support.signals import stopping_on_signals

log = logging.getLogger(__name__)

# Seconds of work that a crash can lose.
_SAVE_EVERY = 300.0


@dataclass(frozen=True)
class LabelledImage:
    """`doubt` grows from 0 to 1 with the boxes that are neither clearly right nor clearly wrong.

    `boxes` are its labels. Training and scoring ignore the places of the `unsure` ones.
    """

    image: Path
    doubt: float
    boxes: list[ScoredBox]
    unsure: list[ScoredBox]


@dataclass(frozen=True)
class Labelling:
    """`images` are those in `folder` whose labels are a model's, the least sure first.

    `written` of them were labelled by this call. `corrected` were left alone because a person has
    made or changed their labels, and `unreadable` are the files that could not be read.
    """

    folder: Path
    format: str
    names: tuple[str, ...]
    images: list[LabelledImage] = field(repr=False)
    written: int
    corrected: list[Path] = field(repr=False)
    unreadable: list[Path]
    interrupted: bool


def label(model: AnyPath | Detector, images: AnyPath, output: AnyPath, **options: Any) -> Labelling:
    """Writes a model's boxes as labels into the folder `output`, as `data label` does.

    `images` is an image, a folder of them or a collection, which may be `output` itself. Labels
    that a person has changed are never replaced. Ctrl-C and SIGTERM end it early, and the next
    call goes on from there. `options` are the command's other options.
    """
    chosen = LabelOptions.from_keywords(options)
    root, files = _find_images(kinds.check_path("images", images))
    folder = kinds.check_path("output", output)
    LabelSet(folder, chosen.format)  # A folder that will not do is refused before a model loads.
    with _opened(model, chosen) as teacher, _alone_in(folder):
        target = LabelSet(folder, chosen.format)
        unreadable: list[Path] = []
        entries = _entries(target, root, files, unreadable)
        corrected = {entry.name for entry in entries if target.is_corrected(entry.name)}
        wanted = [
            entry
            for entry in entries
            if entry.name not in corrected and not target.is_current(entry, teacher.recipe)
        ]
        _warn_of_other_classes(teacher, target, {entry.name for entry in wanted})
        job = _Job(teacher, target, files, unreadable)
        job.run(wanted)
        if len(unreadable) == len(files):
            raise YoloEdgeError(f"No image in {root} can be read.")
        listed = [
            LabelledImage(folder / IMAGES / name, labels.doubt, labels.boxes, labels.unsure)
            for name, labels in target.uncorrected().items()
        ]
    return Labelling(
        folder=folder,
        format=target.format,
        names=tuple(target.classes),
        images=listed,
        written=job.written,
        corrected=[folder / IMAGES / name for name in sorted(corrected)],
        unreadable=unreadable,
        interrupted=job.interrupted,
    )


@dataclass(frozen=True)
class _Teacher:
    """An open model. `classes` has the names to write by id, in the order that the user gave."""

    detector: Detector
    options: LabelOptions
    name: str
    recipe: str
    classes: dict[int, str]


class _Job:
    def __init__(
        self, teacher: _Teacher, target: LabelSet, files: list[Path], unreadable: list[Path]
    ) -> None:
        self.written, self.interrupted = 0, False
        self._teacher, self._target, self._unreadable = teacher, target, unreadable
        options = teacher.options
        # Objects that need --tile are too small for a coarser view, which would vote them down.
        tiles = not options.tile if options.tiles is None else options.tiles
        neighbours = not options.tile if options.neighbours is None else options.neighbours
        self._conf = teacher.detector.conf if options.conf is None else options.conf
        least = min(options.unsure, self._conf)
        self._labeller = Labeller(teacher.detector, least, options.mirror, tiles)
        self._frames = collected_frames(files)
        by_name = bool(options.neighbours)
        self._neighbours = neighbours_of(files, self._frames, by_name) if neighbours else {}
        if blurred := {name for frame in self._frames.values() for name in frame.blurred}:
            log.warning(
                "Some frames were collected with --blur %s. A model can neither label such "
                "objects nor learn them there.",
                some(sorted(blurred)),
            )

    def run(self, entries: Sequence[SetImage]) -> None:
        made: dict[SetImage, ImageLabels] = {}
        saved_at = time.monotonic()
        with stopping_on_signals(lambda: setattr(self, "interrupted", True)):
            for entry in tqdm(entries, "Labelling", unit="image", disable=None, leave=False):
                try:
                    found = self._labeller(entry.file, self._neighbours.get(entry.file, ()))
                except ImageError as error:
                    _skip(error, self._unreadable)
                else:
                    made[entry] = self._labels(entry, found)
                if self.interrupted:
                    break
                if time.monotonic() - saved_at > _SAVE_EVERY:
                    self._save(made)
                    made, saved_at = {}, time.monotonic()
            if made or self._target.classes:
                self._save(made)

    def _save(self, made: dict[SetImage, ImageLabels]) -> None:
        self.written += self._target.save(made, list(self._teacher.classes.values()))

    def _labels(self, entry: SetImage, found: Detections) -> ImageLabels:
        teacher = self._teacher
        boxes: list[ScoredBox] = []
        unsure: list[ScoredBox] = []
        for box, score, class_id in found:
            if class_id in teacher.classes:
                x1, y1, x2, y2 = (round(edge, 2) for edge in box.tolist())
                scored = ScoredBox(teacher.classes[class_id], x1, y1, x2, y2, round(score, 3))
                (boxes if score > self._conf else unsure).append(scored)
        doubt = doubt_of([box.score for box in (*boxes, *unsure)])
        frame = self._frames.get(entry.file)
        if frame and frame.reason == "mistake":
            doubt = 1.0
        size = (entry.width, entry.height)
        return ImageLabels(
            entry.original, *size, teacher.name, teacher.recipe, doubt, boxes, unsure
        )


def _find_images(path: Path) -> tuple[Path, list[Path]]:
    """The folder that their names start from, and the images in the order of time."""
    if not path.exists():
        raise YoloEdgeError(f"{redact(str(path))} does not exist.")
    if path.is_dir():
        root, files = path, images_under(path)
    else:
        root, files = path.parent, [path] if is_image(path) else []
    if not files:
        raise YoloEdgeError(
            f"{path} holds no images. `yolo-edge data collect` takes frames from videos."
        )
    return root.absolute(), sorted((file.absolute() for file in files), key=Origin.of)


def _entries(target: LabelSet, root: Path, files: list[Path], unread: list[Path]) -> list[SetImage]:
    """One for each name in the set. A file is the same image as its copy there."""
    entries: dict[str, SetImage] = {}
    for file in files:
        try:
            entry = target.entry_for(file, root)
        except ImageError as error:
            _skip(error, unread)
            continue
        first = entries.setdefault(Path(entry.name).stem, entry)
        if first.name != entry.name:
            raise YoloEdgeError(f"{first.file} and {file} would share their labels. Rename one.")
    return list(entries.values())


def _warn_of_other_classes(teacher: _Teacher, target: LabelSet, relabelled: set[str]) -> None:
    """An object with no label is taught as background, so all images should have all classes."""
    own, known = teacher.classes.values(), target.classes
    if relabelled and (lacking := [name for name in known if name not in own]):
        log.warning("The set also has %s, which this run does not label.", some(lacking))
    if (new := [name for name in own if name not in known]) and target.labelled - relabelled:
        log.warning("The images that this run leaves alone have no labels for %s.", some(new))


def _skip(error: ImageError, unreadable: list[Path]) -> None:
    log.warning("Skipped: %s", error)
    unreadable.append(error.path)


@contextmanager
def _opened(model: AnyPath | Detector, chosen: LabelOptions) -> Iterator[_Teacher]:
    given = chosen.given(DetectorOptions)
    with ExitStack() as stack:
        if isinstance(model, Detector):
            if fixed := sorted(given.keys() - {"classes", "conf"}):
                raise YoloEdgeError(f"Give {', '.join(fixed)} to the Detector itself.")
            # Nothing tells whether it is the model of an earlier call.
            detector, name, identity = model, "a Detector", uuid4().hex
        else:
            path = kinds.check_path("model", model)
            file = find_model(path)
            detector = stack.enter_context(Detector(path, **given))
            name, identity = printable(path.absolute().name), digest_of(file.read_bytes())
        options = [(key, getattr(chosen, key)) for key in chosen.declared() if key != "format"]
        recipe = digest_of(repr((identity, detector.names, options)).encode())
        yield _Teacher(detector, chosen, name, recipe, _classes(detector, chosen.classes))


def _classes(detector: Detector, wanted: Sequence[str | int] | None) -> dict[int, str]:
    names = detector.names
    ids: Sequence[int] = detector.thresholds.class_ids or range(len(names))
    if wanted:
        ids = [class_id for each in wanted for class_id in class_ids(names, [each])]
    # Each on one line, as classes.txt needs.
    return {class_id: " ".join(names[class_id].split()) or str(class_id) for class_id in ids}


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".labelling.lock").acquire(timeout=0)
    except Timeout:
        raise YoloEdgeError(f"Another process is labelling {folder}. Wait for it.") from None
    with held:
        yield
