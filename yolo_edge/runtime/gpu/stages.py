"""The work before and after the network, for a batch of frames."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pycuda.driver as cuda

from yolo_edge.detections import MAX_CANDIDATES, Detections, Thresholds
from yolo_edge.model.codings import CODINGS
from yolo_edge.model.description import Description, InputSpec
from yolo_edge.runtime.decode import raw_floor
from yolo_edge.runtime.gpu import structs
from yolo_edge.runtime.gpu.device import Gpu
from yolo_edge.runtime.gpu.launcher import Launcher
from yolo_edge.runtime.gpu.network import DeviceArray
from yolo_edge.runtime.gpu.staging import Staging
from yolo_edge.runtime.postprocess import needs_nms

_ANCHORS_PER_BLOCK = 32
# In the order of the enum in anchor.cuh.
_ACTIVATIONS = ("sigmoid", "softmax", "none")


class Preprocessor:
    """Staged frames to the network's input, in one launch."""

    def __init__(
        self, launcher: Launcher, staging: Staging, spec: InputSpec, images: DeviceArray
    ) -> None:
        self._launcher = launcher
        self._kernel = "preprocess_half" if images.dtype == np.float16 else "preprocess"
        self._arguments = structs.PreprocessArgs(
            frames=staging.address,
            images=images.address,
            width=spec.width,
            height=spec.height,
            rgb=spec.color == "rgb",
            pad=spec.pad,
            scale=spec.scale,
        )

    def enqueue(self, batch: int) -> None:
        self._launcher.launch(self._kernel, (self._arguments.height, batch), self._arguments)


class Postprocessor:
    """Raw heads to detections in host memory, in two launches."""

    def __init__(
        self,
        gpu: Gpu,
        launcher: Launcher,
        staging: Staging,
        description: Description,
        thresholds: Thresholds,
        heads: Sequence[DeviceArray],
    ) -> None:
        self._gpu = gpu
        self._launcher = launcher
        frames, max_det = staging.max_batch, thresholds.max_det
        self._boxes, found_boxes = gpu.pin((frames, max_det, 4), np.float32)
        self._scores, found_scores = gpu.pin((frames, max_det), np.float32)
        self._classes, found_classes = gpu.pin((frames, max_det), np.int32)
        self._counts, found_counts = gpu.pin((frames,), np.int32)

        grids = list(_grids(description, heads))
        wanted = np.arange(len(description.names), dtype=np.int32)
        if thresholds.class_ids is not None:
            wanted = wanted[np.isin(wanted, thresholds.class_ids)]
        anchors = sum(grid.cells for grid in grids)
        capacity = capacity_for(anchors * len(wanted))
        activation = description.class_activation
        warp = description.input.warp
        edges = np.array(warp.columns + warp.rows if warp else (), np.float32)
        self._description = description
        self._arguments = structs.DetectArgs(
            grids=gpu.upload(b"".join(map(bytes, grids))),
            wanted_classes=gpu.upload(wanted.tobytes()),
            frames=staging.address,
            warp_edges=gpu.upload(edges.tobytes()) if warp else None,
            candidates=gpu.allocate(frames * capacity * 8),
            candidate_counts=gpu.allocate(self._counts.nbytes),
            shortlists=gpu.allocate(frames * 2 * MAX_CANDIDATES * 8),
            kept_boxes=gpu.allocate(self._boxes.nbytes),
            kept_classes=gpu.allocate(self._classes.nbytes),
            found_boxes=found_boxes,
            found_scores=found_scores,
            found_classes=found_classes,
            found_counts=found_counts,
            anchor_count=anchors,
            class_count=len(description.names),
            wanted_count=len(wanted),
            capacity=capacity,
            max_candidates=MAX_CANDIDATES,
            max_det=max_det,
            box_coding=list(CODINGS).index(description.box_coding),
            distance_bins=description.distance_bins,
            objectness=description.objectness,
            activation=_ACTIVATIONS.index(activation),
            diou=description.nms_kind == "diou",
            agnostic=thresholds.agnostic_nms,
            top_score=math.inf if activation == "none" else 1,
            iou=thresholds.iou if needs_nms(description, thresholds) else math.inf,
            nms_beta=description.nms_beta,
        )
        self.set_conf(thresholds.conf)

    def set_conf(self, conf: float) -> None:
        """Launches that were recorded before keep the old threshold."""
        description, arguments = self._description, self._arguments
        activation = description.class_activation
        # A softmax, and a product of values that may be over 1, can lift any value over `conf`.
        unbounded = activation == "softmax" or (activation == "none" and description.objectness)
        arguments.conf = conf
        arguments.objectness_floor = raw_floor(description, conf)
        arguments.class_floor = -math.inf if unbounded else arguments.objectness_floor

    def decode(self, batch: int) -> None:
        blocks = -(-self._arguments.anchor_count // _ANCHORS_PER_BLOCK)
        self._launcher.launch("decode", (blocks, batch), self._arguments)

    def suppress(self, batch: int) -> None:
        self._launcher.launch("suppress", (batch, 1), self._arguments)

    def discard_candidates(self) -> None:
        """Needed only if `decode` was not followed by `suppress`."""
        address = self._arguments.candidate_counts
        cuda.memset_d8_async(address, 0, self._counts.nbytes, self._gpu.stream)

    def read(self, batch: int) -> list[Detections]:
        """The stream must be idle. The results are copies, so they outlive the next frame."""
        return [
            Detections(
                self._boxes[frame, :count].copy(),
                self._scores[frame, :count].copy(),
                self._classes[frame, :count].copy(),
            )
            for frame, count in enumerate(self._counts[:batch].tolist())
        ]


def capacity_for(pairs: int) -> int:
    """How many candidates to buffer, at 8 bytes each, for that many (anchor, class) pairs.

    An eighth of them takes half the memory of FP16 heads. With more, one block scores them again.
    """
    return min(pairs, max(16 * MAX_CANDIDATES, pairs // 8))


def _grids(description: Description, heads: Sequence[DeviceArray]) -> Iterator[structs.HeadGrid]:
    first_anchor = 0
    for head, logits in zip(description.heads, heads, strict=True):
        cells = head.rows * head.columns
        values = cells * description.anchor_channels
        for index, (width, height) in enumerate(head.anchors):
            yield structs.HeadGrid(
                logits=logits.address + index * values * logits.dtype.itemsize,
                frame_stride=len(head.anchors) * values,
                is_half=logits.dtype == np.float16,
                first_anchor=first_anchor,
                cells=cells,
                columns=head.columns,
                squared_sizes=head.size_coding == "squared",
                anchor_width=width,
                anchor_height=height,
                stride_x=description.input.width / head.columns,
                stride_y=description.input.height / head.rows,
                centre_gain=head.centre_gain,
            )
            first_anchor += cells
