"""An engine's layers as TensorRT compiled them, from its inspector or from its build log."""

import json
import re
from typing import Any, Literal, TypeAlias

import msgspec

Role: TypeAlias = Literal["convolution", "reformat", "pointwise", "other"]

_TYPE = re.compile(r"\b(int8|fp16|half|fp32|float)\b")
_ALIASES = {"half": "fp16", "float": "fp32"}
_NODE = re.compile(r"\[ONNX Layer: (.*?)\]")
_LOGGED_LAYER = re.compile(r"^Name: (.*?), LayerType: (\w+), (.*)$", re.MULTILINE)
_LOGGED_TYPE = re.compile(r"Datatype: ([^,}]*)")
_POINTWISE = {"PointWise", "PointWiseV2", "ElementWise", "Activation", "Scale", "Unary"}
# A generated kernel is named after its operations, as in __myl_CastMulMax_myl0_8.
_GENERATED = re.compile(r"__myl_([A-Za-z]+)")
_ONLY_MOVES = {"Cast", "Conc", "Move", "Resh", "Slic", "Tran"}
_READS_MANY = {"Argm", "Gath", "Grid", "Maxr", "Mean", "Minr", "Resi", "Scat", "Sum", "Topk"}


class EngineLayer(msgspec.Struct, frozen=True):
    """One step of an engine, which may hold several of the graph's `nodes`.

    `precision` is "int8", "fp16", "fp32" or "other". It is that of the first input, since an INT8
    convolution may well write FP16. A reformat only changes a tensor's type or layout, and a
    pointwise layer is an activation or the like that was not fused into a convolution.
    """

    name: str
    role: Role
    precision: str
    nodes: tuple[str, ...]


def inspected_layers(report: str) -> list[EngineLayer]:
    """From the inspector's JSON, in the order in which they run. A DLA subgraph is one layer."""
    return [
        _layer(item["Name"], item.get("LayerType", ""), _types(item), item.get("Metadata", ""))
        for item in json.loads(report)["Layers"]
        # Each further optimisation profile has its own copy of the network.
        if "[profile " not in item["Name"]
    ]


def logged_layers(message: str) -> list[EngineLayer]:
    """From a message of TensorRT-RTX's verbose build log, which lists them even with no GPU."""
    return [
        _layer(name, kind, _LOGGED_TYPE.findall(details), details)
        for name, kind, details in _LOGGED_LAYER.findall(message)
    ]


def _types(layer: dict[str, Any]) -> list[str]:
    tensors = (*layer.get("Inputs", ()), *layer.get("Outputs", ()))
    # TensorRT 11 split the key Format/Datatype in two.
    types = [tensor.get("Datatype") or tensor.get("Format/Datatype", "") for tensor in tensors]
    # With a free batch axis, the tensors' types may be withheld.
    return [*types, layer.get("Weights", {}).get("Type", "")]


def _layer(name: str, kind: str, types: list[str], metadata: str) -> EngineLayer:
    found = _TYPE.search(" ".join(types).lower())
    precision = _ALIASES.get(found[1], found[1]) if found else "other"
    return EngineLayer(name, _role(name, kind), precision, tuple(_NODE.findall(metadata)))


def _role(name: str, kind: str) -> Role:
    if "Convolution" in kind or kind == "correlation":
        return "convolution"
    if kind == "Reformat":
        return "reformat"
    if kind in _POINTWISE:
        return "pointwise"
    if kind == "kgen" and (generated := _GENERATED.match(name)):
        operations = set(re.findall("[A-Z][a-z]*", generated[1]))
        if operations <= _ONLY_MOVES:
            return "reformat"
        if operations.isdisjoint(_READS_MANY):
            return "pointwise"
    return "other"
