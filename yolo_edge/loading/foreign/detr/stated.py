"""What RF-DETR's metadata, and the files that Hugging Face writes beside a model, say of it."""

from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import msgspec
import onnx

from yolo_edge.loading.foreign.families import UNCHANGED, Normalisation
from yolo_edge.loading.foreign.metadata import Metadata
from yolo_edge.loading.foreign.refusals import not_a_detector
from yolo_edge.model.description import Count
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import read_text
from yolo_edge.support.values import Size

_Settings = TypeVar("_Settings", bound=msgspec.Struct)
_Deviation = Annotated[float, msgspec.Meta(gt=0)]

# Hugging Face's model types that score by a softmax. Its other DETRs use sigmoids.
_SOFTMAX_TYPES = ("detr", "table-transformer", "yolos")


class Stated(NamedTuple):
    """`names` are by the number of the logit. Whatever is not stated is None."""

    names: dict[int, str] | None = None
    normalisation: Normalisation | None = None
    family: str | None = None
    size: Size | None = None


class _RfDetr(msgspec.Struct):
    task: str
    means: tuple[float, float, float]
    stds: tuple[_Deviation, _Deviation, _Deviation]
    class_id_to_name: dict[int, str]


class _Config(msgspec.Struct):
    model_type: str = ""
    id2label: dict[int, str] | None = None


class _Processor(msgspec.Struct):
    do_normalize: bool | None = None
    image_mean: tuple[float, float, float] | None = None
    image_std: tuple[_Deviation, _Deviation, _Deviation] | None = None
    size: dict[str, Count | None] | int | None = None


def stated_about(proto: onnx.ModelProto, metadata: Metadata, path: Path) -> Stated:
    if text := metadata.text("rfdetr_inference"):
        own = _decoded(text, _RfDetr, "Its metadata's rfdetr_inference")
        if own.task != "detect":
            raise not_a_detector("pose" if own.task == "keypoints" else own.task)
        return Stated(own.class_id_to_name, Normalisation(own.means, own.stds), "rf-detr")
    if any(value.name == "pixel_values" for value in proto.graph.input):
        # On the Hub, the graphs lie in a folder of their own.
        return _by_hugging_face(path.parent.parent if path.parent.name == "onnx" else path.parent)
    return Stated()


def _by_hugging_face(folder: Path) -> Stated:
    config = _read(folder / "config.json", _Config)
    processor = _read(folder / "preprocessor_config.json", _Processor)
    normalisation = UNCHANGED if processor.do_normalize is False else None
    if processor.do_normalize and processor.image_mean and processor.image_std:
        normalisation = Normalisation(processor.image_mean, processor.image_std)
    family = None
    if config.model_type in _SOFTMAX_TYPES:
        family = "detr"
    elif config.model_type and normalisation:
        family = "rt-detr" if normalisation == UNCHANGED else "rf-detr"
    sides = processor.size if isinstance(processor.size, dict) else {}
    width, height = sides.get("width"), sides.get("height")
    return Stated(
        config.id2label, normalisation, family, (width, height) if width and height else None
    )


def _read(path: Path, kind: type[_Settings]) -> _Settings:
    return _decoded(read_text(path), kind, path) if path.is_file() else kind()


def _decoded(text: str, kind: type[_Settings], origin: object) -> _Settings:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise YoloEdgeError(f"{origin} cannot be read: {error}.") from error
