"""The exported model: an ONNX file whose metadata holds its description and build options."""

from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from yolo_edge.description import BuildOptions, Description, decode, encode
from yolo_edge.errors import YoloEdgeError
from yolo_edge.files import write_atomically

INPUT_NAME = "images"
MODEL_FILE = "model.onnx"
_DESCRIPTION_KEY = "yolo_edge.description"
_BUILD_KEY = "yolo_edge.build"


@dataclass(frozen=True)
class OnnxModel:
    """A float32 graph with a free batch axis. An INT8 model adds Q/DQ nodes.

    FP16 is only a build option, so the same graph suits every TensorRT and the CPU.
    """

    proto: onnx.ModelProto
    description: Description
    build: BuildOptions

    def to_bytes(self) -> bytes:
        """The file's content. Equal models give equal bytes, so caches can be keyed by them."""
        metadata = {_DESCRIPTION_KEY: encode(self.description), _BUILD_KEY: encode(self.build)}
        onnx.helper.set_model_props(self.proto, metadata)
        content: bytes = self.proto.SerializeToString(deterministic=True)
        return content

    def save(self, path: Path) -> None:
        write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> "OnnxModel":
        try:
            proto = onnx.load_model_from_string(path.read_bytes())
        except DecodeError as error:
            raise YoloEdgeError(f"{path} is not an ONNX model, or is cut short.") from error
        metadata = {entry.key: entry.value for entry in proto.metadata_props}
        if not {_DESCRIPTION_KEY, _BUILD_KEY} <= metadata.keys():
            raise YoloEdgeError(
                f"{path} holds no yolo-edge description, so its outputs cannot be decoded. "
                "Use a model that `yolo-edge export` wrote."
            )
        if any(tensor.external_data for tensor in proto.graph.initializer):
            raise YoloEdgeError(f"{path} keeps its weights in other files, which is not supported.")
        return cls(
            proto,
            decode(metadata[_DESCRIPTION_KEY], Description, path),
            decode(metadata[_BUILD_KEY], BuildOptions, path),
        )
