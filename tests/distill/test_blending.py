from types import SimpleNamespace

import numpy as np
import pytest

from tests.rigs.networks import cfg, conv, head, random_model
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.distill.blending import blended, most_cautious
from yolo_edge.model import graph
from yolo_edge.train.graph_start import plain_convolutions, weights_of

START, TRAINED = (random_model(cfg(conv(8, 3), head()), seed=seed) for seed in (0, 1))


def test_a_graph_is_blended_convolution_by_convolution():
    def weights(model):
        stored, convs = graph.constants(model.proto.graph), plain_convolutions(model.proto.graph)
        return np.concatenate([w.ravel() for c in convs.values() for w in weights_of(c, stored)])

    start, trained = write_onnx(START), write_onnx(TRAINED)
    wanted = 0.4 * weights(start) + 0.6 * weights(trained)
    np.testing.assert_allclose(weights(blended(start, trained, 0.6)), wanted, atol=1e-6)


@pytest.mark.parametrize(("gain", "share"), [(0.08, 0.6), (0.12, 0.8)])
def test_a_student_goes_back_only_as_far_as_costs_little(gain, share):
    def share_of(model):
        first, own, last = (m.weights.tensors["0.kernel"].flat[0] for m in (START, model, TRAINED))
        return (own - first) / (last - first)

    def scores_of(model):
        common = SimpleNamespace(ap=0.5 + gain * share_of(model), ap50=1, objects=999)
        rare = SimpleNamespace(ap=share_of(model), ap50=1, objects=1)
        others = dict.fromkeys(("best_f1", "precision", "recall", "best_conf"), 0.5)
        return SimpleNamespace(per_class={"person": common, "kite": rare}, **others)

    model, scores = most_cautious(START, TRAINED, scores_of)
    assert share_of(model) == pytest.approx(share, abs=1e-4)
    assert scores == scores_of(model)
