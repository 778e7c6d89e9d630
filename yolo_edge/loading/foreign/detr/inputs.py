"""Tells a DETR from a YOLO, and fixes its second input so that only the image is left."""

import numpy as np
import onnx
from onnx import helper

from yolo_edge.model import graph

# RT-DETR's exporter and its heirs multiply boxes by this width and height.
_SIZES = "orig_target_sizes"
# Hugging Face's DETR takes 1 for each pixel that is not padding.
_MASK = "pixel_mask"
SECOND_INPUTS = (_SIZES, _MASK)


def is_detr(proto: onnx.ModelProto) -> bool:
    """Whether it has a DETR's deformable attention, or one of its exporters' names."""
    names = {value.name for value in (*proto.graph.input, *proto.graph.output)}
    if names & {*SECOND_INPUTS, "pred_boxes"}:
        return True
    return any(node.op_type == "GridSample" for node in proto.graph.node)


def fix_second_inputs(proto: onnx.ModelProto, width: int, height: int) -> None:
    """Turns them into constants, for one image of this size."""
    for value in [value for value in proto.graph.input if value.name in SECOND_INPUTS]:
        declared = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type or onnx.TensorProto.INT64)
        if dtype == np.float16:
            dtype = np.dtype(np.float32)
        if value.name == _SIZES:
            constant = np.array([[width, height]], dtype)
        else:
            # Optimum's exporter fixes the mask at 64 x 64, and the graph resizes it.
            stated = [axis.dim_value for axis in declared.shape.dim[1:]]
            is_fixed = (
                len(stated) == 2 and min(stated) > 0 and max(stated) <= max(width, height, 64)
            )
            constant = np.ones((1, *stated) if is_fixed else (1, height, width), dtype)
        graph.add_constant(proto, value.name, constant)
        proto.graph.input.remove(value)
