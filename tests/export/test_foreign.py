import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from msgspec import structs

from tests.export.samples import footage
from tests.rigs.environment import data, yolo_edge
from tests.rigs.foreign import NAMES, dequantised, write
from yolo_edge import Detector, YoloEdgeError
from yolo_edge.calibration.rules import violations
from yolo_edge.engines.precision import fp32_node_names, typed_fp16
from yolo_edge.export import export
from yolo_edge.images.files import images_under, read_image
from yolo_edge.loading.checkpoint import Checkpoint
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model.description import BuildOptions
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.runtime.reference import cpu_session

NOISE = np.random.default_rng(0).integers(0, 256, (48, 96, 3), np.uint8)


@pytest.mark.parametrize("kind", ["v5", "11", "26", "yolox", "darknet"])
def test_cutting_classes_leaves_the_others_results(tmp_path, kind):
    path, image, kept = tmp_path / "foreign.onnx", NOISE, (NAMES[2], NAMES[0])
    if kind == "darknet":
        path, kept = data("models/yolo-fastest-1.1.weights"), ("car", "person")
        image = read_image(images_under(data("coco/val2017"))[0])
    else:
        write(path, kind, names=list(NAMES))
    folder = export(path, classes=kept, output=tmp_path / "out").folder
    whole = Detector(path, conf=0.002, classes=kept, backend="reference")
    cut = Detector(folder, conf=0.002, backend="reference")
    before, after = whole(image), cut(image)
    assert cut.names == kept[::-1] and len(before) > 3
    np.testing.assert_allclose(after.xyxy, before.xyxy, atol=0.01)
    np.testing.assert_allclose(after.confidence, before.confidence, atol=1e-5)
    assert [cut.names[i] for i in after.class_id] == [whole.names[i] for i in before.class_id]
    heads = OnnxModel.load(folder / "model.onnx").description
    assert heads.anchor_channels == whole.description.first_class + 2
    again = export(folder, classes=kept, output=tmp_path / "again")
    onnx.checker.check_model(again.model)


def test_the_foreign_file_and_its_folder_are_left_alone(tmp_path):
    write(tmp_path / "model.onnx", "v8")
    original = (tmp_path / "model.onnx").read_bytes()
    with pytest.raises(YoloEdgeError, match="Choose another -o"):
        export(tmp_path / "model.onnx", output=tmp_path)
    done = yolo_edge("export", "model.onnx", cwd=tmp_path)
    assert done.stdout.strip() == "runs/export", done.stderr
    assert (tmp_path / "model.onnx").read_bytes() == original


@pytest.mark.parametrize("name", ["yolo11n_int8", "yolo26n_int8"])
def test_export_explains_dynamic_quantisation(tmp_path, name):
    with pytest.raises(YoloEdgeError, match=r"only on the CPU.*ConvInteger.*TensorRT.*float ONNX"):
        export(data(f"models/{name}.onnx"), output=tmp_path)


@pytest.mark.parametrize("route", ["direct", "through fp32", "through 0.2.0's fp32"])
def test_kept_box_arithmetic_stays_in_fp32(tmp_path, route):
    write(path := tmp_path / "odd.onnx", "v8 with other distances")
    for refused in ({"int8": True}, {"batch": 2}, {"classes": ("0",)}):
        with pytest.raises(YoloEdgeError, match=r"cannot be (separated|cut)"):
            export(path, family="v8", **refused)
    result = export(path, family="v8", fp32=route != "direct", output=tmp_path / "out")
    model = OnnxModel.load(result.model)
    assert model.build.fp32_nodes
    if "0.2.0" in route:
        replace(model, build=BuildOptions("fp32")).save(result.model)
    again = OnnxModel.load(export(result.folder, fp16=True, output=tmp_path / "again").model)
    assert again.build.fp32_nodes == model.build.fp32_nodes
    image = {"images": np.random.default_rng(0).random((1, 3, 64, 96), np.float32)}
    halved = {"images": image["images"].astype(np.float16)}
    (half,) = cpu_session(typed_fp16(again.proto, fp32_node_names(again))).run(None, halved)
    assert half.dtype == np.float32
    np.testing.assert_allclose(half, cpu_session(model.proto).run(None, image)[0], atol=0.2)


def test_the_footage_fits_the_engine_of_a_letterbox_and_advises_a_stretch(tmp_path):
    write(path := tmp_path / "foreign.onnx", "v8")
    options = {"calib": footage(tmp_path / "frames"), "output": tmp_path / "out"}
    result = export(path, **options)
    model = OnnxModel.load(result.model)
    assert (model.description.input.height, model.build.frame_size) == (64, (192, 72))
    assert (result.report.engine_size, result.report.suggested_size) == ((96, 48), None)
    assert export(result.folder, batch=2, output=tmp_path / "b").report.engine_size == (96, 48)
    assert export(result.folder, size=64, output=tmp_path / "b").report.build.frame_size is None
    assert export(path, size="96x64", **options).report.build.frame_size is None
    stretched = export(path, resize="stretch", **options).report
    assert (stretched.build.frame_size, stretched.suggested_size) == (None, (96, 48))
    assert "--size 96x48" in (tmp_path / "out/report.html").read_text()


def test_an_int8_export_with_attention_takes_another_size(tmp_path):
    write(path := tmp_path / "foreign.onnx", "11")
    calib = footage(tmp_path / "frames", (96, 64))
    int8 = export(path, int8=True, calib=calib, max_drop=100, output=tmp_path / "int8")
    wide = export(int8.folder, size=(160, 64), output=tmp_path / "wide")
    assert "measured at 96x64" in "".join(wide.report.summary())
    images = {"images": np.random.default_rng(0).random((1, 3, 64, 160), np.float32)}
    quantised, exact = (
        cpu_session(load_model(file, ModelOptions(size=(160, 64))).onnx.proto).run(None, images)[1]
        for file in (wide.model, path)
    )
    assert 0 < np.abs(quantised - exact).mean() < 0.2 * exact.std()


def test_a_checkpoint_that_holds_a_graph_is_sized_and_calibrated_like_any(tmp_path):
    write(path := tmp_path / "foreign.onnx", "11", license="AGPL-3.0")
    model = load_model(path, ModelOptions()).onnx
    model = replace(model, description=structs.replace(model.description, conf=0.11))
    images = tuple(footage(tmp_path / "frames", (64, 64)).iterdir())
    Checkpoint(model, images).save(tmp_path / "best.safetensors")
    result = export(tmp_path, int8=True, size=64, max_drop=100, output=tmp_path / "out")
    description = OnnxModel.load(result.model).description
    assert (description.conf, description.licence, description.input.width) == (
        0.11,
        "AGPL-3.0",
        64,
    )
    assert result.report.int8.calibration_images == 12


def test_the_licence_is_kept_and_shown_as_text(tmp_path):
    write(path := tmp_path / "foreign.onnx", "v8", license="AGPL-3.0 <b>\x1b\n(see the site)")
    first = export(path, output=tmp_path / "out")
    again = export(first.folder, batch=2, output=tmp_path / "again")
    assert OnnxModel.load(again.model).description.licence == "AGPL-3.0 <b> (see the site)"
    assert (
        "Licence of the weights: AGPL-3.0 &lt;b&gt;" in (again.folder / "report.html").read_text()
    )
    assert again.report.source == "foreign.onnx"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_dorp": 1}, "Did you mean max_drop"),
        ({"int8": "yes"}, "true or false"),
        ({"batch": 0}, "1 or more"),
        ({"classes": []}, "at least one"),
        ({"output": "rtsp://me:hunter2@127.0.0.1/x"}, "Cannot write to"),
        ({"output": "foreign.onnx"}, "is a file"),
        ({"data": "nowhere"}, "nowhere"),
    ],
)
def test_pythons_options_are_checked(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "foreign.onnx", "v8")
    with pytest.raises(YoloEdgeError, match=cause):
        export("foreign.onnx", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["foreign.onnx"]


@pytest.mark.parametrize("name", ["yolox_nano", "yolo11n_int8"])
def test_int8_quantises_the_network_and_leaves_the_logits(tmp_path, name):
    path, listing = data(f"models/{name}.onnx"), tmp_path / "images.txt"
    if "int8" in name:
        path = dequantised(path, tmp_path / "float.onnx")
    listing.write_text("\n".join(map(str, images_under(data("coco/train2017"))[:24])))
    result = export(path, int8=True, calib=listing, size=192, max_drop=15, output=tmp_path / "out")
    model = OnnxModel.load(result.model)
    assert model.why_cpu_only() is None and not violations(model.proto)
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["int8"]["trials"][-1]["int8_share"] > 0.8
