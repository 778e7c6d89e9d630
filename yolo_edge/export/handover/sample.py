"""A picture and its boxes, with which to check a model in another runtime."""

import msgspec
import numpy as np
import onnx

from yolo_edge.calibration.inference import detect
from yolo_edge.calibration.pictures import Picture
from yolo_edge.datasets.dataset import spread
from yolo_edge.detections import Detections, Thresholds
from yolo_edge.detections.boxes import iou
from yolo_edge.export.handover.target import OtherRuntime
from yolo_edge.images.files import SAMPLE_PHOTOGRAPH, read_image
from yolo_edge.images.frames import Frame
from yolo_edge.model.description import InputSpec
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.runtime.postprocess import suppress
from yolo_edge.runtime.reference import cpu_session
from yolo_edge.support.arrays import Floats, Pixels
from yolo_edge.support.errors import YoloEdgeError

_PICTURES_TRIED = 8
# Boxes this far over the threshold have to be found, also after a second resizing.
_CLEAR_MARGIN = 0.2
_SAME_BOX_IOU = 0.6


class ExpectedBox(msgspec.Struct):
    box: list[float]
    score: float
    class_id: int
    label: str


def chosen_sample(model: OnnxModel, pictures: list[Picture], conf: float) -> Pixels:
    """Of a few of the export's pictures, the one with the clearest objects. Else a photograph."""
    spec = model.description.input
    given = spread(pictures, _PICTURES_TRIED) or [_photograph(spec)]
    images = [picture.in_its_own_shape().planes[0] for picture in given]
    found = detect(model.proto, model.description, [_picture(i, model) for i in images], conf)
    return images[np.argmax([np.square(own.confidence - conf).sum() for own in found])]


def expected_boxes(
    proto: onnx.ModelProto, target: OtherRuntime, model: OnnxModel, image: Pixels, conf: float
) -> list[ExpectedBox]:
    """What the other runtime should find with the graph `proto`. Raises if ours finds otherwise."""
    description = model.description
    given = Picture.of("sample", Frame((image,)), target.input(description.input))
    (output,) = cpu_session(proto).run(None, {target.input_name: given.tensor()[None]})
    rows = target.read(output[0]).astype(np.float32)
    rows = rows[rows[:, 4] > conf]
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    (ours,) = detect(model.proto, description, [_picture(image, model)], conf + _CLEAR_MARGIN)
    _require_found(ours, given.place.to_source(rows[:, :4]), target)
    rows = rows[suppress(rows[:, :4], rows[:, 5].astype(np.intp), description, Thresholds(conf))]
    boxes = given.place.to_source(rows[:, :4]).astype(float).round(1).tolist()
    return [
        ExpectedBox(box, round(score, 3), int(class_id), description.names[int(class_id)])
        for box, (score, class_id) in zip(boxes, rows[:, 4:].tolist(), strict=True)
    ]


def _require_found(ours: Detections, theirs: Floats, target: OtherRuntime) -> None:
    found = (iou(ours.xyxy[:, None], theirs) > _SAME_BOX_IOU).any(1).sum()
    if 2 * found < len(ours) - 1:
        raise YoloEdgeError(
            f"The graph for {target.title} finds only {found} of the {len(ours)} clear objects "
            "that the model finds in the sample picture, so it was not written."
        )


def _photograph(spec: InputSpec) -> Picture:
    """For a warp, the middle of it that has the camera's shape."""
    image = read_image(SAMPLE_PHOTOGRAPH)
    if spec.warp:
        height, width = image.shape[:2]
        left = max(0, round((width - height * spec.warp.aspect) / 2))
        top = max(0, round((height - width / spec.warp.aspect) / 2))
        image = image[top : height - top, left : width - left]
    return Picture.of("sample", Frame((image,)), spec)


def _picture(image: Pixels, model: OnnxModel) -> Picture:
    return Picture.of("sample", Frame((image,)), model.description.input)
