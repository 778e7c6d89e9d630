"""The form of Ultralytics' own ONNX exports, which OpenCV's examples and many others read too."""

import math

import numpy as np
import onnx
from onnx import numpy_helper

from yolo_edge.export.handover.decoding import Boxes
from yolo_edge.export.handover.nodes import Tensor, joined
from yolo_edge.export.handover.target import OtherRuntime
from yolo_edge.model import graph
from yolo_edge.model.description import InputSpec
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.support.arrays import Floats
from yolo_edge.support.thresholds import DEFAULT_IOU

_NOTES = """\
With Ultralytics:

    from ultralytics import YOLO
    YOLO("model.onnx").predict("sample.png", conf={conf:g}, iou={iou:g})[0].show()

With OpenCV's DNN module, or any other ONNX runtime:

    Input   images, float32, (1, 3, {height}, {width}): RGB from 0 to 1. Keep the picture's shape,
            centre it, and pad it with the grey 114, exactly.
    Output  output0, float32, (1, 4 + {classes}, boxes): the centre's x and y, the width and the
            height in input pixels, and then each class's score. Apply NMS to each class.
"""


def _input(spec: InputSpec) -> InputSpec:
    # A letterbox halves a wide frame's height, and stretching could not bring that detail back.
    gain = 2 if spec.resize == "stretch" else 1
    return InputSpec(gain * spec.width, gain * spec.height, "letterbox", "rgb", 1 / 255, pad=114)


def _output(boxes: Boxes, scores: Tensor) -> Tensor:
    return joined([boxes.centre, boxes.size, scores])


def _read(output: Floats) -> Floats:
    centre, half, scores = output[:2], output[2:4] / 2, output[4:]
    return np.vstack((centre - half, centre + half, scores.max(0), scores.argmax(0))).T


def _finish(proto: onnx.ModelProto, model: OnnxModel) -> dict[str, str]:
    description = model.description
    spec = TARGET.input(description.input)
    metadata = {
        "task": "detect",
        # Ultralytics rounds the input's sides up to multiples of this.
        "stride": math.gcd(32, spec.width, spec.height),
        "batch": 1,
        "imgsz": [spec.height, spec.width],
        "channels": 3,
        "names": dict(enumerate(description.names)),
        "end2end": False,
    }
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=str(value))
    _store_kernels_as_int8(proto)
    notes = _NOTES.format(
        conf=description.threshold,
        iou=DEFAULT_IOU,
        height=spec.height,
        width=spec.width,
        classes=len(description.names),
    )
    return {"README.txt": notes}


def _store_kernels_as_int8(proto: onnx.ModelProto) -> None:
    """Does the QuantizeLinear nodes' work on constants beforehand, which OpenCV cannot do."""
    constants = graph.constants(proto.graph)
    for index, node in reversed(list(enumerate(proto.graph.node))):
        if node.op_type == "QuantizeLinear" and node.input[0] in constants:
            kernel, scales = (constants[name] for name in node.input[:2])
            steps = np.rint(kernel / scales.reshape(-1, *[1] * (kernel.ndim - 1))).clip(-128, 127)
            proto.graph.initializer.append(
                numpy_helper.from_array(steps.astype(np.int8), *node.output)
            )
            del proto.graph.node[index]
    graph.drop_unread_constants(proto.graph)


TARGET = OtherRuntime(
    title="Ultralytics",
    input_name="images",
    output_name="output0",
    takes_batches=False,
    prepares=_input,
    output=_output,
    read=_read,
    finish=_finish,
)
