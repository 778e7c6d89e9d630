from dataclasses import replace
from itertools import islice

import numpy as np

from tests.calibration.samples import error, onnx_model, pictures, placer_for
from tests.rigs.networks import EVERY_LAYER
from yolo_edge.calibration.calibrate import Methods, calibrate
from yolo_edge.calibration.lessons import can_be_tuned, lessons
from yolo_edge.calibration.rounding import Grid
from yolo_edge.calibration.rules import violations
from yolo_edge.model import graph
from yolo_edge.train.qdq_tuning import fine_tuned


def test_tuning_mends_coarse_steps_and_the_graph_still_suits_tensorrt():
    model = onnx_model(EVERY_LAYER)
    placer, given = placer_for(model), pictures(model, 16)
    assert can_be_tuned(model, placer.network)
    calibrated = calibrate(placer, given, Methods())
    coarse = {name: Grid(8 * grid.step, grid.centre) for name, grid in calibrated.grids.items()}
    int8 = replace(model, proto=replace(calibrated, grids=coarse).to_proto(placer.eligible[1:]))

    tuned = fine_tuned(int8, islice(lessons(model, given), 180), 180, calibrated.step_groups).proto

    assert error(model, tuned) < 0.9 * error(model, int8.proto)
    assert violations(tuned) == []
    stored = graph.constants(tuned.graph)
    for name in placer.eligible[1:]:
        scales = stored[f"{name}.kernel.scale"][:, None, None, None]
        levels = stored[f"{name}.kernel"] / scales
        assert np.abs(levels - levels.round()).max() < 1e-3 and np.abs(levels).max() < 127.5
