"""The exported model: an ONNX file whose metadata holds its description and build options."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from msgspec import structs

from yolo_edge.model.calibrated_looks import CalibratedLooks
from yolo_edge.model.description import (
    DESCRIPTION_VERSION,
    BuildOptions,
    Description,
    check_description,
)
from yolo_edge.model.graph import shapes
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import impostor_hint, read_bytes, write_atomically
from yolo_edge.support.limits import MAX_ACTIVATION_BYTES, MAX_WEIGHT_BYTES, require_within
from yolo_edge.support.stored import decode, encode

INPUT_NAME = "images"
MODEL_FILE = "model.onnx"
# The newest that TensorRT 8.6 reads.
OPSET = 17
IR_VERSION = 8
_DESCRIPTION_KEY = "yolo_edge.description"
_BUILD_KEY = "yolo_edge.build"
_LOOKS_KEY = "yolo_edge.calibrated_on"
_QUANTISED_ELSEWHERE = {
    "ConvInteger": "its ConvInteger layers take their ranges from each frame as it runs. TensorRT "
    "has no such layer, and needs symmetric ranges that are fixed beforehand",
    "QLinearConv": "TensorRT has no layer for its QLinearConv nodes",
    "DequantizeLinear": "its Q/DQ nodes need not follow TensorRT's rules, and there is no float "
    "model left to check its accuracy against",
}


def stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Every constant in the graph, wherever ONNX can hold one."""
    yield from graph.initializer
    sparse = list(graph.sparse_initializer)
    for item in (item for node in graph.node for item in node.attribute):
        yield from (item.t, *item.tensors)
        sparse += [item.sparse_tensor, *item.sparse_tensors]
        for inner in filter(lambda inner: inner.ByteSize(), (item.g, *item.graphs)):
            yield from stored_tensors(inner)
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


@dataclass(frozen=True)
class OnnxModel:
    """A float32 graph with a free batch axis. An INT8 model adds Q/DQ nodes.

    FP16 is only a build option, so the same graph suits every TensorRT and the CPU.
    `calibrated_on` is how an INT8 model's calibration images looked, where its export stored that.
    """

    proto: onnx.ModelProto
    description: Description
    build: BuildOptions
    calibrated_on: CalibratedLooks | None = None

    def to_bytes(self) -> bytes:
        """The file's content. Equal models give equal bytes, so caches can be keyed by them."""
        # A description from an older checkpoint has an older number, but today's meaning.
        description = structs.replace(self.description, version=DESCRIPTION_VERSION)
        metadata = {_DESCRIPTION_KEY: encode(description), _BUILD_KEY: encode(self.build)}
        if self.calibrated_on:
            metadata[_LOOKS_KEY] = encode(self.calibrated_on)
        if description.licence:
            metadata["license"] = description.licence  # where other tools look for it
        onnx.helper.set_model_props(self.proto, metadata)
        content: bytes = self.proto.SerializeToString(deterministic=True)
        return content

    def save(self, path: Path) -> None:
        write_atomically(path, self.to_bytes())

    def check(self, origin: object) -> None:
        """Refuses a model that is past the limits, or whose graph is not what it describes."""
        description, spec = self.description, self.description.input
        check_description(description, origin)
        found = shapes_within_limits(self.proto, origin)
        stated = {INPUT_NAME: (1, 3, spec.height, spec.width)} | {
            head.output: (1, *description.shape_of(head)) for head in description.heads
        }
        if not description.heads or not stated.items() <= found.items():
            raise YoloEdgeError(f"{origin} is damaged: its graph does not fit its description.")

    def why_cpu_only(self) -> str | None:
        """Why no GPU backend takes this model, if none does."""
        own = ("QuantizeLinear", "DequantizeLinear") if self.build.precision == "int8" else ()
        used = {node.op_type for node in self.proto.graph.node}.difference(own)
        return next(
            (
                f"Another tool has quantised this model: {fault}. For a GPU, start from the float "
                "ONNX file, which `yolo-edge export --int8` quantises for TensorRT."
                for kind, fault in _QUANTISED_ELSEWHERE.items()
                if kind in used
            ),
            None,
        )

    @property
    def keeps_box_arithmetic(self) -> bool:
        """Whether it ends in another tool's own decoding, not in logits. Its batch is then 1."""
        return self.description.class_activation == "none"

    @classmethod
    def load(cls, path: Path) -> "OnnxModel":
        if model := cls.described_by(read_proto(path), path):
            return model
        raise YoloEdgeError(f"{path} is not a model that `yolo-edge export` wrote.")

    @classmethod
    def described_by(cls, proto: onnx.ModelProto, path: Path) -> "OnnxModel | None":
        """None for another tool's file."""
        metadata = {entry.key: entry.value for entry in proto.metadata_props}
        if not {_DESCRIPTION_KEY, _BUILD_KEY} <= metadata.keys():
            return None
        description = decode(metadata[_DESCRIPTION_KEY], Description, path)
        if description.version < 3:
            # It does not say whether its size was chosen, so it keeps that size, as it always has.
            spec = structs.replace(description.input, fixed=True)
            description = structs.replace(description, input=spec, version=DESCRIPTION_VERSION)
        build = decode(metadata[_BUILD_KEY], BuildOptions, path)
        if _LOOKS_KEY not in metadata:
            return cls(proto, description, build)
        return cls(proto, description, build, decode(metadata[_LOOKS_KEY], CalibratedLooks, path))


def shapes_within_limits(proto: onnx.ModelProto, origin: object) -> dict[str, tuple[int, ...]]:
    try:
        found = shapes(proto)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise YoloEdgeError(f"{origin} has layers that do not fit together:\n{error}") from error
    size = 4 * sum(map(math.prod, found.values()))
    require_within(origin, size, "bytes of activations", MAX_ACTIVATION_BYTES)
    return found


def read_proto(path: Path) -> onnx.ModelProto:
    return parse_proto(read_bytes(path, MAX_WEIGHT_BYTES), path)


def parse_proto(content: bytes, path: object) -> onnx.ModelProto:
    """The graph in a file's content, if it is safe to run. Errors name `path`."""
    try:
        proto = onnx.load_model_from_string(content)
    except DecodeError as error:
        hint = impostor_hint(content)
        raise YoloEdgeError(f"{path} is not an ONNX model, or is cut short.{hint}") from error
    if not (proto.graph.node and proto.graph.output):
        raise YoloEdgeError(f"{path} is not an ONNX model, or is empty.")
    # Such a reference could name any file on this machine.
    if any(tensor.external_data for tensor in stored_tensors(proto.graph)):
        raise YoloEdgeError(
            f"{path} keeps its weights in other files, which is not supported. If you trust it, "
            "join them in Python: onnx.save(onnx.load(OLD), NEW)."
        )
    if proto.functions or any(node.op_type in ("Loop", "Scan") for node in proto.graph.node):
        raise YoloEdgeError(f"{path} holds loops or functions, which are not supported.")
    return proto
