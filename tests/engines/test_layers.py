import json

import pytest

from yolo_edge.engines.layers import inspected_layers


def inspected(*layers):
    return inspected_layers(json.dumps({"Layers": layers}))


def precisions(*layers):
    return {layer.name: layer.precision for layer in inspected(*layers)}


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
    found = precisions(*layers)
    assert found == {"conv0 + leaky0": precision, "signal": "other"}


def test_an_int8_layer_that_writes_fp16_is_int8():
    layer = {"Name": "conv", "Inputs": [{"Datatype": "Int8"}], "Outputs": [{"Datatype": "Half"}]}
    assert precisions(layer) == {"conv": "int8"}


def test_the_weights_tell_where_a_free_batch_axis_hides_the_tensors_types():
    hidden = [{"Format/Datatype": "N/A due to dynamic shapes"}]
    layer = {"Name": "conv", "Inputs": hidden, "Weights": {"Type": "Int8", "Count": 9}}
    assert precisions(layer, layer | {"Name": "conv [profile 1]"}) == {"conv": "int8"}


@pytest.mark.parametrize(
    ("name", "kind", "role"),
    [
        ("conv0 + PWN(leaky0)", "CaskConvolution", "convolution"),
        ("conv0_U27_myl0_1", "correlation", "convolution"),
        ("Reformatting CopyNode for Input Tensor 0 to conv0", "Reformat", "reformat"),
        ("__myl_Cast_myl0_10", "kgen", "reformat"),
        ("PWN(PWN(sigmoid1), swish1)", "PointWiseV2", "pointwise"),
        ("__myl_MulCastAddMulMax_myl0_8", "kgen", "pointwise"),
        ("__myl_MaxrSubExpSumDivMul_myl0_3", "kgen", "other"),
        ("_gemm_mha_v2_myl0_4", "kgen", "other"),
        ("maxpool3", "CaskPooling", "other"),
    ],
)
def test_roles(name, kind, role):
    assert inspected({"Name": name, "LayerType": kind})[0].role == role
