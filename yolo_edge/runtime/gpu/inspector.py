"""Reading each layer's precision from the JSON of TensorRT's engine inspector."""

import json
import re
from typing import Any

_TYPE = re.compile(r"\b(int8|fp16|half|fp32|float)\b")
_ALIASES = {"half": "fp16", "float": "fp32"}


def read_precisions(report: str) -> dict[str, str]:
    """Layer name to "int8", "fp16", "fp32" or "other", in the order in which the layers run.

    A fused layer has the names of all its nodes, and a whole DLA subgraph is one layer.
    """
    return {layer["Name"]: _precision(layer) for layer in json.loads(report)["Layers"]}


def _precision(layer: dict[str, Any]) -> str:
    """That of the first input, since an INT8 convolution may well write FP16."""
    # TensorRT 11 split the key Format/Datatype in two.
    tensors = [
        tensor.get("Datatype") or tensor.get("Format/Datatype", "")
        for tensor in (*layer.get("Inputs", ()), *layer.get("Outputs", ()))
    ]
    found = _TYPE.search(" ".join(tensors).lower())
    return _ALIASES.get(found[1], found[1]) if found else "other"
