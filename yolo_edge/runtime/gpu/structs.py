"""The kernels' structures, field for field. The .cuh files say what the fields mean."""

from ctypes import Structure, c_float, c_int, c_size_t, c_void_p
from typing import Any


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Plane(Structure):
    _fields_ = (
        *_fields(c_void_p, "pixels points"),
        *_fields(c_int, "width height pitch step paired widest_gap"),
    )


class FramePlacement(Structure):
    _fields_ = _fields(c_int, "left top width height source_width source_height warped")


class FrameInfo(Structure):
    _fields_ = (
        ("planes", Plane * 3),
        ("place", FramePlacement),
        *_fields(c_int, "plane_count turns"),
        ("yuv_to_bgr", c_int * 12),
    )


class PreprocessArgs(Structure):
    _fields_ = (
        *_fields(c_void_p, "frames images"),
        *_fields(c_int, "width height rgb pad"),
        ("scale", c_float),
    )


class HeadGrid(Structure):
    _fields_ = (
        ("logits", c_void_p),
        ("frame_stride", c_size_t),
        *_fields(c_int, "is_half first_anchor cells columns squared_sizes"),
        *_fields(c_float, "anchor_width anchor_height stride_x stride_y centre_gain"),
    )


class DetectArgs(Structure):
    _fields_ = (
        *_fields(c_void_p, "grids wanted_classes frames warp_edges candidates candidate_counts"),
        *_fields(c_void_p, "shortlists kept_boxes kept_classes"),
        *_fields(c_void_p, "found_boxes found_scores found_classes found_counts"),
        *_fields(c_int, "anchor_count class_count wanted_count capacity max_candidates max_det"),
        *_fields(c_int, "box_coding distance_bins objectness activation diou agnostic"),
        *_fields(c_float, "conf top_score objectness_floor class_floor iou nms_beta"),
    )
