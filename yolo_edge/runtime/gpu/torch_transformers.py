"""The ONNX operators that transformers add to a convolutional network's, for the torch backend."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceL2": lambda x, axes, keepdim: torch.linalg.vector_norm(x, 2, axes, keepdim),
    "ReduceMax": torch.amax,
    "ReduceMean": torch.mean,
    "ReduceSum": torch.sum,
}
_TYPES = {
    TensorProto.BOOL: torch.bool,
    TensorProto.FLOAT: torch.float32,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}
# Their inputs after the first are settings.
TRANSFORMER_SETTINGS = ("Clip", "Expand", "Tile", "TopK", *_REDUCTIONS)


def transformer_operation(
    kind: str, given: Mapping[str, Any], settings: list[Any], part: int
) -> Callable[..., Tensor] | None:
    """As `operation_of`, with the node's attributes in `given`. None if it is not one of these."""
    match kind, settings:
        case "Gemm", _ if given.get("alpha", 1) == given.get("beta", 1) == 1:
            return _linear(given)
        case "LayerNormalization", _:
            axis, epsilon = given.get("axis", -1), given.get("epsilon", 1e-5)
            return lambda x, gain, bias=None: functional.layer_norm(
                x, x.shape[axis:], gain, bias, epsilon
            )
        case "BatchNormalization", _:
            return lambda x, gain, bias, mean, variance: functional.batch_norm(
                x, mean, variance, gain, bias, eps=given.get("epsilon", 1e-5)
            )
        case "GridSample", _:
            mode = given.get("mode", b"bilinear").decode()
            options = (
                {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode),
                given.get("padding_mode", b"zeros").decode(),
                bool(given.get("align_corners")),
            )
            return lambda x, grid: functional.grid_sample(x, grid, *options)
        case "TopK", [[count]]:
            axis, largest = given.get("axis", -1), bool(given.get("largest", 1))
            return lambda x: x.topk(count, axis, largest)[part]
        case "Gather", _:
            return lambda x, indices: _gather(x, indices, given.get("axis", 0) % x.ndim)
        case "GatherElements", _:
            axis = given.get("axis", 0)
            return lambda x, indices: x.gather(axis, indices.long() % x.shape[axis])
        case "GatherND", _:
            return lambda x, indices: _gather_nd(x, indices, given.get("batch_dims", 0))
        case "Tile", [counts]:
            return lambda x: x.repeat(counts)
        case "Expand", [shape]:
            return lambda x: x.expand(torch.broadcast_shapes(x.shape, shape))  # type: ignore[no-untyped-call]
        case "Clip", _:
            limits: list[Any] = [*settings, [], []]
            low, high = (None if limit == [] else limit for limit in limits[:2])
            return lambda x: x.clamp(low, high)
        case "Cast", _ if given["to"] in _TYPES:
            return lambda x: x.to(_TYPES[given["to"]])
        case _ if kind in _REDUCTIONS and (axes := given.get("axes", next(iter(settings), []))):
            return lambda x: _REDUCTIONS[kind](x, axes, keepdim=bool(given.get("keepdims", 1)))
    return None


def _linear(given: Mapping[str, Any]) -> Callable[..., Tensor]:
    def apply(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        x = x.T if given.get("transA") else x
        return functional.linear(x, weights if given.get("transB") else weights.T, bias)

    return apply


def _gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Indexing by a tensor of no axes would wait for the device to give its value."""
    picked = x.index_select(axis, indices.flatten() % x.shape[axis])
    return picked.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


def _gather_nd(x: Tensor, indices: Tensor, shared_axes: int) -> Tensor:
    """The last axis of `indices` holds positions in `x`, after the axes that both have."""
    shared = []
    for axis in range(shared_axes):
        positions = torch.arange(x.shape[axis], device=x.device)
        shared.append(positions.reshape(-1, *[1] * (indices.ndim - 2 - axis)))
    return x[(*shared, *indices.long().unbind(-1))]
