import json

import pytest

from yolo_edge.runtime.gpu.inspector import read_precisions


@pytest.mark.parametrize(
    ("tensor", "precision"),
    [
        ({"Format/Datatype": "Thirty-two wide channel vectorized row major Int8 format."}, "int8"),
        ({"Format/Datatype": "Channel major FP16 format where channel % 8 == 0"}, "fp16"),
        ({"Format/Datatype": "Row major linear FP32"}, "fp32"),
        ({"Format/Datatype": "Half"}, "fp16"),
        ({"Datatype": "Float", "Format": "Linear"}, "fp32"),
        ({"Datatype": "Int8"}, "int8"),
        ({"Datatype": "BFloat16"}, "other"),
    ],
)
def test_each_versions_wording(tensor, precision):
    layers = [{"Name": "conv0 + leaky0", "Inputs": [tensor]}, {"Name": "signal"}]
    found = read_precisions(json.dumps({"Layers": layers}))
    assert found == {"conv0 + leaky0": precision, "signal": "other"}


def test_an_int8_layer_that_writes_fp16_is_int8():
    layer = {"Name": "conv", "Inputs": [{"Datatype": "Int8"}], "Outputs": [{"Datatype": "Half"}]}
    assert read_precisions(json.dumps({"Layers": [layer]})) == {"conv": "int8"}
