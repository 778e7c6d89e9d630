"""Another tool's ONNX file as a described model, with its class names and licence."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import onnx
from msgspec import structs

from yolo_edge.loading.foreign import cached
from yolo_edge.loading.foreign.detr.classes import named_logits
from yolo_edge.loading.foreign.detr.inputs import is_detr
from yolo_edge.loading.foreign.detr.stated import stated_about
from yolo_edge.loading.foreign.families import DETR_FAMILIES
from yolo_edge.loading.foreign.metadata import Metadata
from yolo_edge.loading.foreign.refusals import (
    ImageInput,
    not_a_detector,
    require_image_input,
    require_standard_operators,
)
from yolo_edge.loading.published import recognise_content
from yolo_edge.model.names import class_names, own_names_file, read_names
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.queries import with_classes
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.limits import require_input_within
from yolo_edge.support.values import Size


def read_foreign(
    proto: onnx.ModelProto,
    path: Path,
    digest: str,
    family: str | None = None,
    size: Size | None = None,
    names: Path | None = None,
) -> OnnxModel:
    """`proto` is the content of `path`, and may be changed. `digest` is the file's SHA-256.

    The rest is what the user says of the file. `size` applies only where the graph's is free.
    """
    metadata = Metadata(proto)
    with _naming(path):
        if metadata.task and metadata.task != "detect":
            raise not_a_detector(metadata.task)
        require_standard_operators(proto)
        image = require_image_input(proto)
    if family in DETR_FAMILIES or is_detr(proto):
        return _read_detr(proto, path, digest, image, metadata, family, size, names)

    known = recognise_content(digest)
    with _naming(path):
        image = _with_size(image, size, metadata)
        listed = read_names(names) if names else metadata.names()

        def recognise() -> OnnxModel:
            # It needs ONNX Runtime, which is slow to import.
            from yolo_edge.loading.foreign.recognition import recognise_graph

            return recognise_graph(proto, image, metadata, family, len(listed or ()))

        model = _through_cache(recognise, digest, family, image, len(listed or ()))

    classes = len(model.description.names)
    if known and not (names or listed or own_names_file([path])):
        listed = known.names
    if names or not listed:
        listed = class_names(names, [path], classes)
    elif len(listed) != classes:
        raise YoloEdgeError(
            f"{path} names {len(listed)} classes in its metadata, but its head has {classes}. "
            "Give the right ones with --names."
        )
    licence = known.licence if known else metadata.licence
    description = structs.replace(model.description, names=listed, licence=licence)
    return replace(model, description=description)


def _read_detr(
    proto: onnx.ModelProto,
    path: Path,
    digest: str,
    image: ImageInput,
    metadata: Metadata,
    family: str | None,
    size: Size | None,
    names: Path | None,
) -> OnnxModel:
    with _naming(path):
        stated = stated_about(proto, metadata, path)
        image = _with_size(image, size or stated.size, metadata)
        listed = None if names else stated.names or dict(enumerate(metadata.names() or ()))

        def recognise() -> OnnxModel:
            from yolo_edge.loading.foreign.detr.recognition import recognise_detr

            return recognise_detr(proto, image, stated, family)

        model = _through_cache(recognise, digest, family, image, stated._replace(names=None))
    classes = named_logits(len(model.description.names), path, names, listed)
    model = with_classes(model, list(classes), list(classes.values()))
    return replace(model, description=structs.replace(model.description, licence=metadata.licence))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except YoloEdgeError as error:
        raise YoloEdgeError(f"{path}: {error}") from error


def _through_cache(recognise: Callable[[], OnnxModel], *depends_on: object) -> OnnxModel:
    key = cached.key(*depends_on)
    if (model := cached.load(key)) is None:
        model = recognise()
        model.check("It")
        cached.store(key, model)
    return model


def _with_size(image: ImageInput, wanted: Size | None, metadata: Metadata) -> ImageInput:
    """Fills in the sides that the graph leaves free, from --size or else from the metadata."""
    width, height = image.width, image.height
    if not (width and height):
        if (wanted := wanted or metadata.size()) is None:
            raise YoloEdgeError(
                "It takes any input size, and does not say which it was trained at. "
                "Pass that size, such as --size 640."
            )
        width, height = width or wanted[0], height or wanted[1]
    require_input_within("It", width, height)
    return image._replace(width=width, height=height)
