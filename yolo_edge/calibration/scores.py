"""Gives back the confidence that quantisation noise takes from objects.

Noise makes an object look a little less like one, so scores sink even where every layer's mean
is right. One offset on the heads' objectness logits undoes that.
"""

import numpy as np
import onnx
from onnx import numpy_helper

from yolo_edge.arrays import Floats
from yolo_edge.calibration.agreement import CLEAR_SCORE
from yolo_edge.calibration.inference import anchor_rows, raw_heads
from yolo_edge.calibration.pictures import Picture
from yolo_edge.description import Description
from yolo_edge.export import graph
from yolo_edge.runtime.decode import class_scores, sigmoid

# A larger offset would hide damage that the guard ought to see.
_OFFSETS = np.linspace(-0.25, 0.25, 101, dtype=np.float32)
_LEAST_OBJECTNESS_LOGIT = -3.0


class ScoreRestorer:
    def __init__(
        self, exact: onnx.ModelProto, description: Description, pictures: list[Picture]
    ) -> None:
        self._description, self._pictures = description, pictures
        self._references = []
        for heads in raw_heads(exact, description, pictures):
            rows = anchor_rows(heads, description)
            likely = np.flatnonzero(rows[:, 4] > _LEAST_OBJECTNESS_LOGIT)
            self._references.append((likely, self._scores(rows[likely], np.float32(0))))

    def restore(self, quantised: onnx.ModelProto) -> None:
        """Changes the heads' biases in place. Heads that end in an activation cannot be moved."""
        makers = graph.producers(quantised.graph)
        convs = [makers[head.output] for head in self._description.heads]
        if any(conv.op_type != "Conv" for conv in convs):
            return
        offset = self._best_offset(quantised)
        for tensor in quantised.graph.initializer:
            if any(tensor.name == conv.input[2] for conv in convs):
                bias = numpy_helper.to_array(tensor).copy()
                bias[4 :: 5 + len(self._description.names)] += offset
                tensor.CopyFrom(numpy_helper.from_array(bias, tensor.name))

    def _best_offset(self, quantised: onnx.ModelProto) -> float:
        """The one that leaves the clear objects' scores the same on average."""
        excess = np.zeros(len(_OFFSETS))
        results = raw_heads(quantised, self._description, self._pictures)
        for heads, (likely, exact) in zip(results, self._references, strict=True):
            rows = anchor_rows(heads, self._description)[likely]
            # Choosing by the float score alone would pick those that were high by luck.
            clear = exact + self._scores(rows, np.float32(0)) > 2 * CLEAR_SCORE
            excess += (self._scores(rows[clear], _OFFSETS[:, None]) - exact[clear]).sum(1)
        return float(_OFFSETS[np.abs(excess).argmin()]) if excess.any() else 0.0

    def _scores(self, rows: Floats, offset: Floats | np.float32) -> Floats:
        best_class: Floats = class_scores(rows[:, 5:], self._description).max(1)
        return sigmoid(rows[:, 4] + offset) * best_class
