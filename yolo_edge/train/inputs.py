"""Giving starting weights another input, and deciding whether they keep a warp."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from yolo_edge.darknet.model import DarknetModel
from yolo_edge.datasets import Sample
from yolo_edge.loading.checkpoint import Model
from yolo_edge.model.description import Warp
from yolo_edge.model.resizing import FixedSizeError, resized, unwarped_size
from yolo_edge.support.values import Size

log = logging.getLogger(__name__)


def with_input(model: Model, size: Size, warp: Warp | None = None, *, fixed: bool = False) -> Model:
    model = (
        model.with_input(size, None) if isinstance(model, DarknetModel) else resized(model, size)
    )
    spec = structs.replace(model.description.input, warp=warp, fixed=fixed)
    return replace(model, description=structs.replace(model.description, input=spec))


def without_warp(model: Model) -> Model:
    """With an ordinary input, in which its camera's frames have about as many pixels."""
    spec = model.description.input
    if spec.warp is None:
        return model
    try:
        return with_input(model, unwarped_size(model.description))
    except FixedSizeError:
        return with_input(model, (spec.width, spec.height))


def suited_to(start: Model, samples: Sequence[Sample], size: Size | None) -> Model:
    """A start keeps its warp only if most images would go through it. `size` is the user's."""
    warp = start.description.input.warp
    if warp is None or 2 * sum(warp.suits(s.width, s.height) for s in samples) > len(samples):
        return start
    log.info("The starting weights lose their warp, which is for images of another shape.")
    return with_input(start, size) if size else without_warp(start)


def kept_warp(start: Model | None, size: Size) -> Warp | None:
    """The start's warp, if it is trained at the size that the warp was made for."""
    return start.description.input.at(*size).warp if start else None


def input_in_words(model: Model) -> str:
    spec = model.description.input
    return f"{spec.width}x{spec.height}{' with a warp' if spec.warp else ''}"
