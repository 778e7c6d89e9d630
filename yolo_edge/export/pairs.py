"""The images on which INT8 differs most from float, with the differences marked and explained."""

import base64
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from yolo_edge.calibration.agreement import CLEAR_SCORE
from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.quantise import Quantised
from yolo_edge.detections import Detections
from yolo_edge.detections.boxes import iou
from yolo_edge.images.canvas import Bgr, BgrCanvas
from yolo_edge.images.lettering import text_mask
from yolo_edge.images.placing import FreeSpace
from yolo_edge.support.arrays import Floats, Pixels

_PAIRS, _MOST_NUMBERED = 6, 6
_LONG_SIDE = 520
_SAME_OBJECT_IOU, _SAME_PLACE_IOU = 0.5, 0.8
# Smaller changes of a score are not worth a mark, unless they take it across the threshold.
_LEAST_SCORE_CHANGE = 0.05
_BLACK, _WHITE, _YELLOW = (0, 0, 0), (255, 255, 255), (0, 225, 255)
_DASH, _NUMBER_HEIGHT = 7, 20


class ImagePair(NamedTuple):
    """One hold-out image with each model's boxes, as JPEG files in base 64.

    `notes` explain the marks. The pairs of version 0.2.0 have neither.
    """

    name: str
    float_jpeg: str
    int8_jpeg: str
    notes: tuple[str, ...] = ()


class ComparedBox(NamedTuple):
    """An object as one model has it. If it lacks it, the score is 0 and the box is the other's."""

    box: Floats
    score: float

    @property
    def is_shown(self) -> bool:
        return self.score > CLEAR_SCORE


class Difference(NamedTuple):
    class_id: int
    in_float: ComparedBox
    in_int8: ComparedBox

    @property
    def overlap(self) -> float:
        return float(iou(self.in_float.box, self.in_int8.box))

    @property
    def score_change(self) -> float:
        return abs(self.in_float.score - self.in_int8.score)

    @property
    def size(self) -> float:
        """0 for a difference that is not worth a mark."""
        change = self.score_change
        crosses = self.in_float.is_shown != self.in_int8.is_shown
        if crosses or change >= _LEAST_SCORE_CHANGE or self.overlap < _SAME_PLACE_IOU:
            return change + (1 - self.overlap) / 2
        return 0

    def in_words(self) -> str:
        before, after = self.in_float, self.in_int8
        scores = f"the score goes from {before.score:.2f} to {after.score:.2f}"
        if not after.is_shown:
            return f"INT8 misses it, as {scores}"
        if not before.is_shown:
            return f"only INT8 finds it, as {scores}"
        if self.overlap < _SAME_PLACE_IOU:
            moved = f"the two boxes overlap by only {self.overlap:.0%}"
            return f"{moved}, and {scores}" if self.score_change >= _LEAST_SCORE_CHANGE else moved
        return scores


def differences(in_float: Detections, in_int8: Detections) -> list[Difference]:
    """What someone who looks at both models' clear boxes would notice, the largest first."""
    found = [d for d in _compared(in_float, in_int8) if d.size > 0]
    return sorted(found, key=lambda difference: -difference.size)


def _compared(in_float: Detections, in_int8: Detections) -> Iterator[Difference]:
    """Each object that either model shows. The likest boxes pair first, and no box pairs twice."""
    overlaps = iou(in_float.xyxy[:, None], in_int8.xyxy)
    same = (in_float.class_id[:, None] == in_int8.class_id) & (overlaps > _SAME_OBJECT_IOU)
    same &= np.maximum(in_float.confidence[:, None], in_int8.confidence) > CLEAR_SCORE
    likeness = overlaps - np.abs(in_float.confidence[:, None] - in_int8.confidence)
    before, after = (
        {
            row: (class_id, ComparedBox(box, score))
            for row, (box, score, class_id) in enumerate(found)
        }
        for found in (in_float, in_int8)
    )
    for row, column in np.argwhere(same)[np.argsort(-likeness[same])].tolist():
        if row in before and column in after:
            yield Difference(*before.pop(row), after.pop(column)[1])
    for class_id, alone in before.values():
        if alone.is_shown:
            yield Difference(class_id, alone, ComparedBox(alone.box, 0))
    for class_id, alone in after.values():
        if alone.is_shown:
            yield Difference(class_id, ComparedBox(alone.box, 0), alone)


def most_different(result: Quantised) -> list[ImagePair]:
    """The hold-out images on which the float and the INT8 model differ most."""
    holdout, in_int8 = result.holdout, result.trials[-1].accuracy.found
    in_float, names = holdout.reference, holdout.description.names
    found = [differences(*both) for both in zip(in_float, in_int8, strict=True)]
    sizes = [sum(each.size for each in image[:_MOST_NUMBERED]) for image in found]
    return [
        pair_of(holdout.pictures[index], in_float[index], in_int8[index], names)
        for index in np.argsort(sizes)[::-1][:_PAIRS]
    ]


def pair_of(
    picture: Picture, in_float: Detections, in_int8: Detections, names: Sequence[str]
) -> ImagePair:
    found = differences(in_float, in_int8)
    numbered = found[:_MOST_NUMBERED]
    notes = [f"{n}. {names[d.class_id]}: {d.in_words()}." for n, d in enumerate(numbered, 1)]
    if more := len(found) - len(numbered):
        notes.append(f"Smaller differences, which are not marked: {more}.")
    return ImagePair(
        picture.name,
        _annotated(picture, in_float, [difference.in_float for difference in numbered]),
        _annotated(picture, in_int8, [difference.in_int8 for difference in numbered]),
        tuple(notes) or ("Both models find the same, with nearly the same scores.",),
    )


def _annotated(picture: Picture, found: Detections, marked: list[ComparedBox]) -> str:
    width, height = picture.source_size
    gain = _LONG_SIDE / max(width, height)
    image = picture.in_its_own_shape().to_bgr((int(width * gain) + 1, int(height * gain) + 1))
    canvas = BgrCanvas(image)
    for box in found[found.confidence > CLEAR_SCORE].xyxy:
        _outline(canvas, box * gain, _WHITE, 1)
    for sighting in marked:
        _outline(canvas, sighting.box * gain, _YELLOW, 2, dashed=not sighting.is_shown)
    _number(image, [sighting.box * gain for sighting in marked])
    _, jpeg = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 85))
    return base64.b64encode(jpeg.tobytes()).decode()


def _outline(canvas: BgrCanvas, box: Floats, color: Bgr, line: int, dashed: bool = False) -> None:
    """A dark edge makes it show on any picture."""
    corners = box[[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]
    strokes = [corners]
    if dashed:
        strokes = []
        for start, end in pairwise(corners):
            dashes = max(2, round(np.abs(end - start).max() / (2 * _DASH)))
            strokes += list(np.linspace(start, end, 2 * dashes).reshape(-1, 2, 2))
    for paint, width in ((_BLACK, line + 1), (color, line)):
        for stroke in strokes:
            canvas.path(stroke.round().astype(np.int32), paint, width)


def _number(image: Pixels, boxes: list[Floats]) -> None:
    """Numbers the boxes from 1. Each number goes where it covers no other."""
    canvas = BgrCanvas(image)
    space = FreeSpace(canvas.width, canvas.height)
    for number, box in enumerate(boxes, 1):
        mask = text_mask(str(number), _NUMBER_HEIGHT)
        height, width = mask.shape
        x1, y1, x2, y2 = box.round().astype(int).tolist()
        shifted = ((x1 + step * width, y1, x2, y2) for step in range(len(boxes)))
        corners = (space.claim(place, width, height) for place in shifted)
        left, top = next(filter(None, corners), space.within_picture((x1, y1), width, height))
        canvas.rectangle((left, top), (left + width - 1, top + height - 1), _YELLOW, cv2.FILLED)
        canvas.write(mask, (left, top))
