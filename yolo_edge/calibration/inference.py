"""Running a candidate graph over calibration pictures."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np
import onnx
from msgspec import structs

from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.views import View
from yolo_edge.detections import Detections, Thresholds
from yolo_edge.images.frames import Frame
from yolo_edge.model.description import BuildOptions, Description
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.runtime.cpu.backend import CpuBackend
from yolo_edge.runtime.cpu.rewrites import QUANTISE
from yolo_edge.runtime.postprocess import postprocess
from yolo_edge.runtime.reference import cpu_session
from yolo_edge.support.arrays import Floats


def raw_heads(
    proto: onnx.ModelProto, description: Description, pictures: Iterable[Picture]
) -> Iterator[list[Floats]]:
    """For each picture, the heads' outputs without the batch axis."""
    session = cpu_session(proto)
    del proto
    names = [head.output for head in description.heads]
    for picture in pictures:
        yield [head[0] for head in session.run(names, {INPUT_NAME: picture.tensor()[None]})]


def detect(
    proto: onnx.ModelProto, description: Description, pictures: list[Picture], conf: float
) -> list[Detections]:
    return [
        postprocess(heads, description, Thresholds(conf), picture.place)
        for heads, picture in zip(raw_heads(proto, description, pictures), pictures, strict=True)
    ]


def detect_in_views(
    proto: onnx.ModelProto,
    description: Description,
    pictures: list[Picture],
    views: Sequence[View],
    conf: float,
) -> list[list[Detections]]:
    """For each view, what is found in it of each picture, at its place in the picture itself.

    It uses this CPU's fast kernels, which tip some roundings the other way than `detect` does.
    """
    quantised = any(node.op_type == QUANTISE for node in proto.graph.node)
    build = BuildOptions(precision="int8" if quantised else "fp32")
    # A picture's content is already fitted and warped, and only lacks its padding.
    spec = structs.replace(description.input, fixed=True, warp=None)
    model = OnnxModel(proto, structs.replace(description, input=spec), build)
    with closing(CpuBackend(model, Thresholds(conf))) as backend:

        def found_in(view: View, picture: Picture) -> Detections:
            (found,) = backend.detect([Frame((view.of(picture).content,))])
            return view.undo(found, picture)

        return [[found_in(view, picture) for picture in pictures] for view in views]


def object_logits(rows: Floats, description: Description) -> Floats:
    """For each of `anchor_rows`, the logit of an object: the objectness, or the best class's."""
    logits: Floats = (
        rows[:, description.first_class - 1]
        if description.objectness
        else rows[:, description.first_class :].max(1)
    )
    return logits


def anchor_rows(heads: list[Floats], description: Description) -> Floats:
    """One row of logits for each anchor: the box, any objectness, then the classes."""
    width = description.anchor_channels
    rows = []
    for head in heads:
        by_anchor = head.reshape(-1, width, head[0].size)
        rows.append(np.moveaxis(by_anchor, 1, 2).reshape(-1, width))
    return np.concatenate(rows)
