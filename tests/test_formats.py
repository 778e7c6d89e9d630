"""The files in formats/ were written by the release of their version. Never write them again."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

from yolo_edge import Detector, YoloEdgeError
from yolo_edge.loading.checkpoint import Checkpoint
from yolo_edge.model.description import BuildOptions
from yolo_edge.model.onnx_model import OnnxModel

ONNX = Path(__file__).with_name("formats") / "version-1.onnx"
CHECKPOINT = ONNX.with_suffix(".safetensors")
GRAPH_CHECKPOINT = CHECKPOINT.with_stem("version-2-run")
WARPED, WARPED_CHECKPOINT = ONNX.with_stem("version-4"), CHECKPOINT.with_stem("version-3")
EVEN = [edge / 16 for edge in range(17)]


@pytest.mark.parametrize("path", [ONNX, CHECKPOINT], ids=["onnx", "checkpoint"])
def test_version_1_detects_as_it_did(path):
    # Without a size, a checkpoint's letterbox is fitted to the frame. An old export's is not.
    with Detector(path, backend="reference", size=32 if path == CHECKPOINT else None) as detector:
        found = detector((np.arange(40 * 60 * 3) % 251).astype(np.uint8).reshape(40, 60, 3))
    assert (len(found), detector.names[found.class_id[0]]) == (112, "Möwe")
    np.testing.assert_allclose(found.xyxy[0], (17.54, 3.28, 60, 31.65), atol=0.02)
    np.testing.assert_allclose(found.confidence[:3], (0.4712, 0.4643, 0.4633), atol=1e-3)


def test_version_1_opens_whole():
    assert OnnxModel.load(ONNX).build == BuildOptions("fp16", 4, 1, ("conv0",))
    checkpoint = Checkpoint.load(CHECKPOINT)
    assert checkpoint.images == (Path("/images/a.jpg"),)
    assert checkpoint.state_text == '{"epoch": 3}'
    assert checkpoint.state_tensors["momentum"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("original", [ONNX, CHECKPOINT], ids=["onnx", "checkpoint"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda b: b.replace(b'version":1', b'version":9').replace(b'n\\":1', b'n\\":9'),
            "Upgrade",
        ),
        (lambda b: b.replace(b"letterbox", b"pillarbox"), "damaged metadata"),
        (lambda b: b[: len(b) // 2], "is not"),
        (lambda b: b.replace(b"yolo_edge.", b"some_tool."), "(yolo-edge|no YOLO's)"),
    ],
)
def test_a_newer_damaged_or_foreign_file_is_refused(tmp_path, original, damage, cause):
    path = tmp_path / original.name
    path.write_bytes(damage(original.read_bytes()))
    with pytest.raises(YoloEdgeError, match=f"{path}.*{cause}"):
        Detector(path, backend="reference")


def test_a_description_that_does_not_fit_its_graph_is_refused(tmp_path):
    (tmp_path / "model.onnx").write_bytes(ONNX.read_bytes().replace(b'"rows":8', b'"rows":4'))
    with pytest.raises(YoloEdgeError, match="does not fit its description"):
        Detector(tmp_path / "model.onnx", backend="reference")


def test_version_2_opens_whole_and_detects_as_it_did():
    with Detector(ONNX.with_stem("version-2"), backend="reference") as detector:
        found = detector((np.arange(40 * 60 * 3) % 251).astype(np.uint8).reshape(40, 60, 3))
    stated = detector.description
    assert (stated.box_coding, stated.distance_bins, stated.objectness) == ("distances", 16, False)
    assert (stated.nms_kind, stated.input.align) == ("none", "top-left")
    assert (len(found), detector.names[found.class_id[0]]) == (300, "cat")
    np.testing.assert_allclose(found.xyxy[0], (0.0, 0.0, 60.0, 40.0), atol=0.02)
    np.testing.assert_allclose(found.confidence[:3], (0.6374, 0.6356, 0.6355), atol=1e-3)


def test_version_3_opens_whole_and_detects_over_its_own_threshold():
    path = ONNX.with_stem("version-3")
    model = OnnxModel.load(path)
    stated = model.description
    assert (stated.licence, stated.conf, stated.input.fixed) == ("Apache-2.0", 0.4, False)
    assert model.build.frame_size == (1280, 720)
    with Detector(path, backend="reference", size=32) as detector:
        found = detector((np.arange(40 * 60 * 3) % 251).astype(np.uint8).reshape(40, 60, 3))
    assert len(found) == 20
    np.testing.assert_allclose(found.confidence[:3], (0.4712, 0.4643, 0.4633), atol=1e-3)


@pytest.mark.parametrize("path", [WARPED, WARPED_CHECKPOINT], ids=["onnx", "checkpoint"])
def test_the_first_versions_with_a_warp_open_whole_and_detect_as_they_did(path):
    with Detector(path, backend="reference") as detector:
        found = detector((np.arange(40 * 60 * 3) % 251).astype(np.uint8).reshape(40, 60, 3))
    warp = detector.description.input.warp
    assert (warp.aspect, warp.columns[8], warp.rows[8]) == (1.5, 0.25, 0.625)
    assert len(found) == 111
    np.testing.assert_allclose(found.xyxy[0], (0, 9.26, 46.50, 31.21), atol=0.02)
    np.testing.assert_allclose(found.confidence[:3], (0.4767, 0.4725, 0.4515), atol=1e-3)


def test_version_2_of_the_calibrated_ranges_has_the_warp():
    model = OnnxModel.load(WARPED)
    assert model.calibrated_on.warp == model.description.input.warp
    assert model.calibrated_on.contrast == ((55.5, 55.5),)


def _with_warp_changed(original, change, path):
    def changed(text):
        stored = json.loads(text)
        stored.get("description", stored)["input"]["warp"] |= change
        return json.dumps(stored)

    if original == WARPED:
        proto = onnx.load(original)
        (entry,) = (each for each in proto.metadata_props if each.key == "yolo_edge.description")
        entry.value = changed(entry.value)
        onnx.save(proto, path)
        return
    with safetensors.safe_open(original, "numpy") as file:
        metadata = {key: changed(text) for key, text in file.metadata().items()}
    safetensors.numpy.save_file(safetensors.numpy.load_file(original), path, metadata)


@pytest.mark.parametrize("original", [WARPED, WARPED_CHECKPOINT], ids=["onnx", "checkpoint"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"columns": []}, "17 edges that rise from 0 to 1"),
        ({"columns": EVEN[::2]}, "17 edges that rise from 0 to 1"),
        ({"rows": EVEN[::-1]}, "17 edges that rise from 0 to 1"),
        ({"rows": [0, 0, *EVEN[2:]]}, "17 edges that rise from 0 to 1"),
        ({"rows": [*EVEN[:-1], 1e300]}, "17 edges that rise from 0 to 1"),
        ({"rows": [0, 1e-9, *EVEN[2:]]}, "at most 16 times"),
        ({"rows": None}, "warp.rows"),
        ({"aspect": 0}, "warp.aspect"),
        ({"aspect": 1e300}, "warp.aspect"),
    ],
)
def test_a_damaged_or_absurd_warp_is_refused(tmp_path, original, change, cause):
    _with_warp_changed(original, change, path := tmp_path / original.name)
    with pytest.raises(YoloEdgeError, match=f"{path} has damaged metadata.*{cause}"):
        Detector(path, backend="reference")


def test_a_model_cannot_make_us_read_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.load(ONNX), "model.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(YoloEdgeError, match="other files"):
        Detector("model.onnx", backend="reference")


def test_a_version_2_checkpoint_opens_whole():
    checkpoint = Checkpoint.load(GRAPH_CHECKPOINT)
    stated = checkpoint.model.description
    assert (stated.licence, stated.conf, stated.box_coding) == ("Apache-2.0", 0.125, "distances")
    assert checkpoint.images == (Path("/images/a.jpg"),)


def _as_external(proto):
    proto.graph.initializer[0].external_data.add(key="location", value="secret")


def _with_nan(proto):
    kernel = max(proto.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    kernel.raw_data = b"\xff" * len(kernel.raw_data)


def _with_a_short_kernel(proto):
    kernel = max(proto.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    kernel.raw_data = kernel.raw_data[:8]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(_as_external, "other files"), (_with_nan, "NaN"), (_with_a_short_kernel, "do not fit")],
)
def test_a_checkpoint_with_a_damaged_graph_is_refused(tmp_path, damage, cause):
    checkpoint = Checkpoint.load(GRAPH_CHECKPOINT)
    damage(checkpoint.model.proto)
    checkpoint.save(tmp_path / "damaged.safetensors")
    with pytest.raises(YoloEdgeError, match=cause):
        Checkpoint.load(tmp_path / "damaged.safetensors")
