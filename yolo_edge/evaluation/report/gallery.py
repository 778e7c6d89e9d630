"""Choosing the images that the page shows, and laying out their boxes."""

import base64
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from yolo_edge.evaluation.diagnosis import Diagnosis
from yolo_edge.evaluation.mistakes import ERRORS, Doubt, JudgedImage, Judgement
from yolo_edge.images.files import read_image
from yolo_edge.support.arrays import Floats
from yolo_edge.support.errors import ImageError

log = logging.getLogger(__name__)

_MOST_DOUBTED = 12
_MOST_WORST = 18
_MOST_LISTED = 300
_MOST_BOXES = 300  # of detections, and of labels, on one image
_MOST_CAPTIONS = 8  # More would hide the picture.
_MOST_DOUBTS = 3
_JPEG_SIDE = 720
_DRAWING_SIDE = 400  # in SVG units, which are about a pixel on the page


class DrawnBox(NamedTuple):
    """`style` is a class in the page's style sheet. `text` is printed if `captioned`."""

    style: str
    xyxy: list[float]
    text: str
    captioned: bool


class Panel(NamedTuple):
    """What one model made of an image. `doubts` say which labels to check."""

    boxes: list[DrawnBox]
    counts: dict[Judgement, int]
    doubts: list[str]


class Exhibit(NamedTuple):
    """An image, with a panel for each model. `jpeg` is in base 64."""

    name: str
    width: float
    height: float
    jpeg: str
    panels: list[Panel]


@dataclass(frozen=True)
class Gallery:
    """More images are named than shown.

    `listed` has the worst ones, with each model's number of errors. `more_doubted` has those
    after `doubted`, with what to check in each.
    """

    doubted: list[Exhibit]
    worst: list[Exhibit]
    listed: list[tuple[str, list[int]]]
    more_doubted: list[tuple[str, str]]
    faulty_images: int
    doubted_images: int

    @classmethod
    def of(cls, models: Sequence[Diagnosis], class_names: Sequence[str]) -> "Gallery":
        names = _short_names([image.sample.image for image in models[0].images])
        errors = np.array([[_error_count(image) for image in model.images] for model in models])
        doubt = np.array(
            [[_doubt(image, model.sure) for image in model.images] for model in models]
        )
        doubted, faulty = _highest_first(doubt.sum(0)), _highest_first(errors.sum(0))
        shown_first = doubted[:_MOST_DOUBTED]
        worst = [index for index in faulty if index not in shown_first][:_MOST_WORST]

        def exhibits(indices: list[int]) -> Iterator[Exhibit]:
            for index in indices:
                try:
                    yield _exhibit(names[index], index, models, class_names)
                except ImageError as error:
                    log.warning("The report leaves out an image: %s", error)

        listed = [(names[index], errors[:, index].tolist()) for index in faulty[:_MOST_LISTED]]
        more_doubted = []
        for index in doubted[_MOST_DOUBTED:_MOST_LISTED]:
            surest = models[int(doubt[:, index].argmax())]
            image = surest.images[index]
            text = _doubt_text(image, image.doubts(surest.sure)[0], class_names)
            more_doubted.append((names[index], text))
        return cls(
            doubted=list(exhibits(shown_first)),
            worst=list(exhibits(worst)),
            listed=listed,
            more_doubted=more_doubted,
            faulty_images=len(faulty),
            doubted_images=len(doubted),
        )


def _short_names(images: Sequence[Path]) -> list[str]:
    """Each path from the folder that holds them all."""
    levels = zip(*{image.parent.parts for image in images}, strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(image.parts[shared:]) for image in images]


def _error_count(image: JudgedImage) -> int:
    return int(image.counts()[list(ERRORS)].sum())


def _doubt(image: JudgedImage, sure: float) -> float:
    return max((doubt.weight for doubt in image.doubts(sure)), default=0)


def _highest_first(values: Floats) -> list[int]:
    """The indices of those over zero."""
    order: list[int] = np.argsort(-values, kind="stable")[: np.count_nonzero(values)].tolist()
    return order


def _exhibit(
    name: str, index: int, models: Sequence[Diagnosis], class_names: Sequence[str]
) -> Exhibit:
    sample = models[0].images[index].sample
    size = np.array([sample.width, sample.height])
    shrunk = np.ceil(size * min(1, _JPEG_SIDE / size.max())).astype(int).tolist()
    pixels = cv2.resize(read_image(sample.image), shrunk, interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, 75))
    gain = _DRAWING_SIDE / size.max()
    panels = [_panel(model.images[index], model.sure, class_names, gain) for model in models]
    width, height = (size * gain).round(1).tolist()
    return Exhibit(name, width, height, base64.b64encode(jpeg.tobytes()).decode(), panels)


def _panel(image: JudgedImage, sure: float, names: Sequence[str], gain: float) -> Panel:
    boxes = [*_label_boxes(image, names, gain), *_detection_boxes(image, names, gain)]
    counts = {
        kind: int(count) for kind, count in zip(Judgement, image.counts(), strict=True) if count
    }
    doubts = [_doubt_text(image, doubt, names) for doubt in image.doubts(sure)[:_MOST_DOUBTS]]
    return Panel(boxes, counts, doubts)


def _label_boxes(image: JudgedImage, names: Sequence[str], gain: float) -> Iterator[DrawnBox]:
    """Those without a correct detection. The others would lie under it."""
    sample = image.sample
    for rank, row in enumerate(image.unfound()[:_MOST_BOXES]):
        text = names[sample.class_ids[row]]
        yield DrawnBox("unfound", _scaled(sample.boxes[row], gain), text, rank < _MOST_CAPTIONS)
    for row in np.flatnonzero(~image.wanted)[:_MOST_BOXES]:
        text = f"{names[sample.class_ids[row]]}, not scored"
        yield DrawnBox("ignored", _scaled(sample.boxes[row], gain), text, False)


def _detection_boxes(image: JudgedImage, names: Sequence[str], gain: float) -> Iterator[DrawnBox]:
    wrong = 0
    for (box, score, class_id), kind in zip(image.found[:_MOST_BOXES], image.kind, strict=False):
        text = f"{names[class_id]} {score:.2f}"
        if kind == Judgement.CORRECT:
            yield DrawnBox("correct", _scaled(box, gain), text, False)
        else:
            wrong += 1
            text += f" {Judgement(kind).label}"
            yield DrawnBox("wrong", _scaled(box, gain), text, wrong <= _MOST_CAPTIONS)


def _scaled(box: Floats, gain: float) -> list[float]:
    return [round(side * gain, 1) for side in box.tolist()]


def _doubt_text(image: JudgedImage, doubt: Doubt, names: Sequence[str]) -> str:
    found, row = image.found, doubt.row
    seen = f"“{names[found.class_id[row]]}” ({found.confidence[row]:.2f})"
    if doubt.field == "class":
        labelled = names[image.sample.class_ids[image.target[row]]]
        return f"The label says “{labelled}” where the model sees {seen}."
    if doubt.field == "box":
        return f"The label's box differs from the model's {seen}."
    return f"Nothing is labelled where the model sees {seen}."
