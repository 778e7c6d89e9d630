"""The output that DeepStream-Yolo's box parser reads, and a config for DeepStream's nvinfer."""

import logging

import onnx
from msgspec import structs

from yolo_edge.export.handover.decoding import Boxes
from yolo_edge.export.handover.nodes import Tensor, joined
from yolo_edge.export.handover.target import OtherRuntime
from yolo_edge.model.description import InputSpec, Precision
from yolo_edge.model.onnx_model import MODEL_FILE, OnnxModel
from yolo_edge.support.thresholds import DEFAULT_IOU, DEFAULT_MAX_DET

log = logging.getLogger(__name__)

_CONFIG_FILE, _LABELS_FILE = "config_infer_primary.txt", "labels.txt"
_NETWORK_MODES = {"fp32": 0, "int8": 1, "fp16": 2}
_COLOUR_FORMATS = {"rgb": 0, "bgr": 1}
_BILINEAR = 1
_CLUSTER_BY_NMS, _DO_NOT_CLUSTER = 2, 4

_NOTES = f"""\
These files follow NVIDIA's documentation and DeepStream-Yolo's source. They have not been run in
DeepStream, so check its boxes on sample.png first.

1. Build DeepStream-Yolo (github.com/marcoslucianops/DeepStream-Yolo), in a version whose parser
   reads one output of x1, y1, x2, y2, score and class.
2. Copy its folder nvdsinfer_custom_impl_Yolo into this one.
3. Name {_CONFIG_FILE} as the config-file of your [primary-gie].
4. Start DeepStream in this folder. It saves its engine in the current folder, and looks for it
   here. Delete that engine whenever you copy another {MODEL_FILE} here.

An INT8 model holds its own scales, so it needs no int8-calib-file. Ignore the warning about that.
"""


def _input(spec: InputSpec) -> InputSpec:
    """nvinfer does all that a model can ask for, except that it always pads with black."""
    return structs.replace(spec, pad=0)


def _output(boxes: Boxes, scores: Tensor) -> Tensor:
    half = boxes.size * 0.5
    class_id = scores.apply("ArgMax", axis=1).apply("Cast", to=onnx.TensorProto.FLOAT)
    rows = joined([boxes.centre - half, boxes.centre + half, scores.largest(1), class_id])
    return rows.apply("Transpose", perm=(0, 2, 1))


def _finish(_proto: onnx.ModelProto, model: OnnxModel) -> dict[str, str]:
    # nvinfer would take a semicolon for the end of a name.
    labels = "".join(f"{name.replace(';', ',')}\n" for name in model.description.names)
    return {_CONFIG_FILE: _config(model), _LABELS_FILE: labels, "README.txt": _NOTES}


def _config(model: OnnxModel) -> str:
    description, batch, precision = model.description, model.build.max_batch, _precision(model)
    spec = TARGET.input(description.input)
    letterboxed = spec.resize == "letterbox"
    properties: dict[str, object] = {
        "gpu-id": 0,
        "gie-unique-id": 1,
        "process-mode": 1,
        "network-type": 0,
        "onnx-file": MODEL_FILE,
        "model-engine-file": f"model_b{batch}_gpu0_{precision}.engine",
        "labelfile-path": _LABELS_FILE,
        "num-detected-classes": len(description.names),
        "batch-size": batch,
        "network-mode": _NETWORK_MODES[precision],
        "net-scale-factor": spec.scale,
        "model-color-format": _COLOUR_FORMATS[spec.color],
        "maintain-aspect-ratio": int(letterboxed),
        "symmetric-padding": int(letterboxed and spec.align == "centre"),
        "scaling-filter": _BILINEAR,
        "cluster-mode": _DO_NOT_CLUSTER if description.nms_kind == "none" else _CLUSTER_BY_NMS,
        "parse-bbox-func-name": "NvDsInferParseYolo",
        "custom-lib-path": "nvdsinfer_custom_impl_Yolo/libnvdsinfer_custom_impl_Yolo.so",
        # nvinfer's own builder leaves INT8 unless it has a calibration file. This one does not.
        "engine-create-func-name": "NvDsInferYoloCudaEngineGet",
    }
    every_class: dict[str, object] = {
        "pre-cluster-threshold": description.threshold,
        "nms-iou-threshold": DEFAULT_IOU,
        "topk": DEFAULT_MAX_DET,
    }
    lines = ["# Written by yolo-edge. It has not been run in DeepStream: see README.txt."]
    for group, settings in {"property": properties, "class-attrs-all": every_class}.items():
        lines += ["", f"[{group}]", *(f"{key}={value}" for key, value in settings.items())]
    return "\n".join([*lines, ""])


def _precision(model: OnnxModel) -> Precision:
    """In INT8 mode, DeepStream-Yolo computes all other layers in FP32."""
    if model.build.precision == "fp16" and model.build.fp32_nodes:
        log.warning(
            "The DeepStream config asks for FP32, because %d layers of this model are wrong in "
            "FP16 and DeepStream cannot be made to spare them. Export with --int8 for speed.",
            len(model.build.fp32_nodes),
        )
        return "fp32"
    return model.build.precision


TARGET = OtherRuntime(
    title="DeepStream",
    input_name="input",
    output_name="output",
    takes_batches=True,
    prepares=_input,
    output=_output,
    read=lambda output: output,
    finish=_finish,
    engines="model_b*_gpu*_*.engine",
)
