import configparser
import json
import os
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
from msgspec import structs

from tests.calibration.samples import smooth_image
from tests.engines.samples import environment, tensorrt_folder
from tests.rigs import foreign, networks
from tests.rigs.environment import ROOT, TOOLS, data, require, yolo_edge
from tests.rigs.warping import random_warp, with_warp
from yolo_edge import Detector
from yolo_edge.calibration.pictures import Picture
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.detections import Thresholds
from yolo_edge.detections.boxes import iou
from yolo_edge.export import export
from yolo_edge.export.handover import decoding, deepstream, ultralytics
from yolo_edge.export.handover.folder import hand_over
from yolo_edge.images.files import SAMPLE_PHOTOGRAPH, read_image
from yolo_edge.images.frames import Frame
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model import graph
from yolo_edge.model.codings import CODINGS
from yolo_edge.model.description import WARP_STRIPS, InputSpec, Warp
from yolo_edge.runtime.decode import decode, likely_anchors
from yolo_edge.runtime.preprocess import preprocess
from yolo_edge.runtime.reference import cpu_session
from yolo_edge.support.errors import YoloEdgeError

REAL = {
    "darknet": "models/yolo-fastest-1.1.weights",
    "yolox": "models/yolox_nano.onnx",
    "11": "models/yolo11n.onnx",
    "detr": "detr/deimv2_atto.onnx",
}
# Smooth, so that a model which was not trained with it still finds objects.
_EVEN = np.linspace(0, 1, WARP_STRIPS + 1)
STREET_WARP = Warp(
    16 / 9, *(tuple((_EVEN + bend * _EVEN * (1 - _EVEN)).tolist()) for bend in (0.3, -0.3))
)


def darknet(head=None, **changes):
    layers = networks.conv(8, 3, stride=4), head or networks.head()
    model = write_onnx(networks.random_model(networks.cfg(*layers)))
    return replace(model, description=structs.replace(model.description, **changes))


def tensor(image, spec):
    out = np.empty((1, 3, spec.height, spec.width), np.float32)
    return out, preprocess(Frame((image,)), spec, out[0])


def every_box(model, image):
    """Each anchor's box in the image's pixels, and its scores, by our own runtime."""
    description = model.description
    given, place = tensor(image, description.input)
    names = [head.output for head in description.heads]
    heads = [head[0] for head in cpu_session(model.proto).run(names, {"images": given})]
    likely = likely_anchors(heads, description, 0)
    boxes, scores, _ = decode(*likely, description, Thresholds(0))
    classes = len(description.names)
    return place.to_source(boxes[::classes]), scores.reshape(-1, classes)


def assert_same_in_both(model, image, atol=1e-4):
    boxes, scores = every_box(model, image)
    for target in (ultralytics.TARGET, deepstream.TARGET):
        proto = target.graph_for(model)
        onnx.checker.check_model(proto, full_check=True)
        given, place = tensor(image, target.input(model.description.input))
        (output,) = cpu_session(proto).run(None, {target.input_name: given})
        rows = target.read(output[0]).astype(np.float32)
        np.testing.assert_allclose(place.to_source(rows[:, :4]), boxes, atol=100 * atol)
        np.testing.assert_allclose(rows[:, 4], scores.max(1), atol=atol)
        best = np.take_along_axis(scores, rows[:, 5:].astype(int), 1)[:, 0]
        np.testing.assert_allclose(best, scores.max(1), atol=atol)


def noise(height, width):
    return np.random.default_rng(0).integers(1, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("shape", [(41, 96), (64, 33), (64, 96)])
@pytest.mark.parametrize("kind", ["v5", "11", "26", "yolox"])
def test_each_familys_boxes_come_out_the_same(tmp_path, kind, shape):
    foreign.write(tmp_path / "m.onnx", kind, names=list(foreign.NAMES))
    assert_same_in_both(load_model(tmp_path / "m.onnx", ModelOptions()).onnx, noise(*shape))


def test_a_graph_that_keeps_its_own_box_arithmetic_is_handed_over_too(tmp_path):
    foreign.write(tmp_path / "m.onnx", "v5 with another centre", names=list(foreign.NAMES))
    model = load_model(tmp_path / "m.onnx", ModelOptions(family="v5")).onnx
    assert model.keeps_box_arithmetic
    assert_same_in_both(model, noise(41, 96))


def test_every_box_coding_can_be_handed_over():
    assert decoding._CODINGS.keys() == CODINGS.keys()


@pytest.mark.parametrize("shape", [(32, 19), (20, 32)])
@pytest.mark.parametrize("activation", ["sigmoid", "softmax"])
def test_another_padding_colour_is_painted_in(shape, activation):
    spec = InputSpec(32, 32, "letterbox", pad=200)
    model = darknet(networks.head(scale_x_y=1.2), input=spec, class_activation=activation)
    assert_same_in_both(model, noise(*shape))


@pytest.mark.parametrize("shape", [(64, 64), (36, 64), (64, 45)])
def test_a_letterbox_is_undone_for_a_model_that_stretches(shape):
    assert_same_in_both(darknet(), noise(*shape), atol=0.01)


@pytest.mark.parametrize("aspect", [16 / 9, 3 / 4])
@pytest.mark.parametrize("kind", ["darknet", "11", "yolox"])
def test_a_warp_is_part_of_the_graph(tmp_path, kind, aspect):
    model = darknet()
    if kind != "darknet":
        foreign.write(tmp_path / "m.onnx", kind, names=list(foreign.NAMES))
        model = load_model(tmp_path / "m.onnx", ModelOptions()).onnx
    model = with_warp(model, random_warp(aspect))
    given = ultralytics.TARGET.input(model.description.input)
    assert given.warp is None
    assert given.width > model.description.input.width
    assert given.width / given.height == pytest.approx(aspect, rel=0.01)
    assert_same_in_both(model, smooth_image(0, (given.width, given.height)), atol=0.005)


@pytest.mark.parametrize("aspect", [3, 0.5])
def test_the_sample_for_a_warp_has_its_cameras_shape(tmp_path, aspect):
    model = with_warp(darknet(), random_warp(aspect))
    square = Picture.of("square", Frame((noise(32, 32),)), model.description.input)
    folder = hand_over("ultralytics", model, [square], tmp_path)
    assert model.description.input.warp.suits(*read_image(folder / "sample.png").shape[1::-1])
    assert "one camera's view" in (folder / "README.txt").read_text()


def test_a_black_sky_is_not_taken_for_padding():
    image = noise(20, 32)
    image[:8] = 0
    image[-1] = 255
    model = darknet(input=InputSpec(32, 32, "letterbox", pad=128))
    given, _ = tensor(image, deepstream.TARGET.input(model.description.input))
    (rows,) = cpu_session(deepstream.TARGET.graph_for(model)).run(None, {"input": given})
    np.testing.assert_allclose(rows[0, :, 4], every_box(model, image)[1].max(1), atol=1e-4)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    root, folders = tmp_path_factory.mktemp("handed"), {}
    for name, path in REAL.items():
        folders[name] = export(data(path), fp32=True, for_="ultralytics", output=root / name).folder
    pictures = sorted(data("coco/train2017").glob("*.jpg"))[:36]
    (root / "list.txt").write_text("\n".join(map(str, pictures)))
    options = {"int8": True, "calib": root / "list.txt", "max_drop": 20, "batch": 2}
    folders["int8"] = export(data(REAL["darknet"]), output=root / "int8", **options).folder
    export(folders["int8"], for_="ultralytics")
    yolox = load_model(data(REAL["yolox"]), ModelOptions(size=(416, 256))).onnx
    with_warp(yolox, STREET_WARP).save(source := root / "warped.onnx")
    options = {"fp32": True, "batch": 2, "for_": "ultralytics"}
    folders["warped"] = export(source, output=root / "warped", **options).folder
    for folder in folders.values():
        export(folder, for_="deepstream")
    return folders


def assert_finds_our_boxes(rows, folder, target):
    """`rows` has x1, y1, x2, y2, a score and a label."""
    with Detector(folder, backend="reference", conf=0.5) as detector:
        ours = detector(folder / target / "sample.png")
        wanted = zip(ours.xyxy, ours.confidence, ours.class_id, strict=True)
        wanted = [(box, score, detector.names[class_id]) for box, score, class_id in wanted]
    expected = json.loads((folder / target / "expected.json").read_text())["detections"]
    wanted += [(own["box"], own["score"], own["label"]) for own in expected if own["score"] > 0.5]
    assert len(wanted) >= 4
    for box, score, label in wanted:
        own = np.float32([row[:5] for row in rows if row[5] == label])
        same = (iou(own[:, :4], np.float32(box)) > 0.8) & (abs(own[:, 4] - score) < 0.1)
        assert same.any(), (folder.name, label)


def test_ultralytics_finds_our_boxes(exports, tmp_path):
    package = TOOLS / "ultralytics-package"
    require(package.is_dir(), "Ultralytics, from .ci/setup")
    switches = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    paths = {"PYTHONPATH": str(package), "YOLO_CONFIG_DIR": str(tmp_path)}
    folders = [folder / "ultralytics" for folder in exports.values()]
    command = [sys.executable, ROOT / "tests/rigs/ultralytics_runner.py", *folders]
    printed = subprocess.check_output(command, env=os.environ | switches | paths, text=True)
    for folder, rows in zip(exports.values(), json.loads(printed.splitlines()[-1]), strict=True):
        assert_finds_our_boxes(rows, folder, "ultralytics")


@pytest.mark.parametrize("name", ["darknet", "yolox", "11", "int8", "warped"])
def test_opencv_finds_our_boxes(exports, name):
    path = exports[name] / "ultralytics/model.onnx"
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    height, width = json.loads(metadata["imgsz"])
    letterbox = cv2.dnn.Image2BlobParams(
        (1 / 255,) * 3, (width, height), swapRB=True, mode=cv2.dnn.DNN_PMODE_LETTERBOX
    )
    letterbox.borderValue = (114,) * 3
    image, network = cv2.imread(str(path.with_name("sample.png"))), cv2.dnn.readNet(str(path))
    network.setInput(cv2.dnn.blobFromImageWithParams(image, letterbox))
    rows = ultralytics.TARGET.read(network.forward()[0])
    gain = min(width / image.shape[1], height / image.shape[0])
    rows[:, :4] -= np.tile(
        np.subtract((width, height), np.multiply(image.shape[1::-1], gain)) / 2, 2
    )
    names = Detector(exports[name], backend="reference").names
    found = [[*row[:4] / gain, row[4], names[int(row[5])]] for row in rows[rows[:, 4] > 0.25]]
    assert_finds_our_boxes(found, exports[name], "ultralytics")


@pytest.mark.parametrize("name", [*REAL, "int8", "warped"])
def test_deepstreams_steps_as_its_config_states_them_find_our_boxes(exports, name):
    folder, config = exports[name] / "deepstream", configparser.ConfigParser()
    config.read(folder / "config_infer_primary.txt")
    keys = config["property"]
    labels = (folder / keys["labelfile-path"]).read_text().splitlines()
    assert len(labels) == keys.getint("num-detected-classes")
    assert keys.getint("network-mode") == (name == "int8")
    assert "int8-calib-file" not in keys
    session = cpu_session((folder / keys["onnx-file"]).read_bytes())
    image = cv2.imread(str(folder / "sample.png"))
    size, own = np.array(session.get_inputs()[0].shape[:1:-1]), np.array(image.shape[1::-1])
    filled = np.rint(own * min(size / own)) if keys.getint("maintain-aspect-ratio") else size
    (left, top) = corner = ((size - filled) // 2 * keys.getint("symmetric-padding")).astype(int)
    canvas, (width, height) = np.zeros((*size[::-1], 3), np.uint8), filled.astype(int)
    canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height))
    rgb = keys["model-color-format"] == "0"
    blob = cv2.dnn.blobFromImage(canvas, keys.getfloat("net-scale-factor"), swapRB=rgb)
    (output,) = session.run(None, {"input": blob.repeat(keys.getint("batch-size"), 0)})
    assert (output.dtype, output.shape[::2]) == (np.float32, (keys.getint("batch-size"), 6))
    rows = output[-1][
        output[-1, :, 4] >= config.getfloat("class-attrs-all", "pre-cluster-threshold")
    ]
    boxes = (rows[:, :4] - np.tile(corner, 2)) * np.tile(own / filled, 2)
    found = [[*box, row[4], labels[int(row[5])]] for box, row in zip(boxes, rows, strict=True)]
    assert_finds_our_boxes(found, exports[name], "deepstream")


@pytest.mark.parametrize("target", ["ultralytics", "deepstream"])
def test_int8_stays_in_the_network_and_tensorrt_reads_the_graph(exports, target):
    own, proto = (onnx.load(exports["int8"] / at / "model.onnx") for at in (".", target))
    pairs = [
        {node.name for node in model.graph.node if node.op_type == "DequantizeLinear"}
        for model in (own, proto)
    ]
    assert pairs[0] == pairs[1] != set()
    heads = [output.name for output in own.graph.output]
    assert not any("Quantize" in node.op_type for node in graph.nodes_after(proto.graph, heads))
    assert_tensorrt_reads(exports["int8"] / target / "model.onnx")


def test_tensorrt_reads_a_graph_with_a_warp(exports):
    assert_tensorrt_reads(exports["warped"] / "deepstream/model.onnx")


def assert_tensorrt_reads(path):
    script = (
        "import sys, tensorrt_rtx as trt\n"
        "builder = trt.Builder(logger := trt.Logger(trt.Logger.ERROR))\n"
        "parser = trt.OnnxParser(network := builder.create_network(0), logger)\n"
        "assert parser.parse_from_file(sys.argv[1])\n"
    )
    command = [sys.executable, "-c", script, path]
    subprocess.run(command, env=environment(tensorrt_folder("rtx")), check=True)


def test_the_licence_goes_with_the_model(exports):
    assert "AGPL" in (exports["11"] / "deepstream/LICENSE.txt").read_text()
    assert "state no licence" in (exports["yolox"] / "ultralytics/LICENSE.txt").read_text()


def test_a_model_that_fp16_would_break_runs_in_fp32_and_names_stay_whole(tmp_path):
    model = darknet(names=("a;b", "größer"))
    model = replace(model, build=structs.replace(model.build, fp32_nodes=("some",)))
    folder = hand_over("deepstream", model, [], tmp_path)
    assert "\nnetwork-mode=0\n" in (folder / "config_infer_primary.txt").read_text()
    assert (folder / "labels.txt").read_text("utf-8") == "a,b\ngrößer\n"
    assert read_image(folder / "sample.png").shape[0] < read_image(SAMPLE_PHOTOGRAPH).shape[0]


def test_an_edited_config_is_never_replaced(tmp_path):
    darknet().save(source := tmp_path / "m.onnx")
    command = ("export", source, "--for", "deepstream", "-o", tmp_path / "out")
    assert yolo_edge(*command).returncode == 0
    export(source, for_="deepstream", output=tmp_path / "out")
    (config := tmp_path / "out/deepstream/config_infer_primary.txt").write_text("mine")
    before = (tmp_path / "out/model.onnx").read_bytes()
    with pytest.raises(YoloEdgeError, match=r"config_infer_primary\.txt has been edited"):
        export(source, for_="deepstream", fp32=True, output=tmp_path / "out")
    assert (config.read_text(), (tmp_path / "out/model.onnx").read_bytes()) == ("mine", before)


def test_deepstreams_engine_goes_with_the_model_that_it_was_built_from(tmp_path):
    folder = hand_over("deepstream", darknet(), [], tmp_path)
    config = configparser.ConfigParser()
    config.read(folder / "config_infer_primary.txt")
    engines = folder / config["property"]["model-engine-file"], folder / "mine.engine"
    for engine in engines:
        engine.write_bytes(b"plan")
    hand_over("deepstream", darknet(), [], tmp_path)
    assert [engine.exists() for engine in engines] == [True, True]
    hand_over("deepstream", darknet(networks.head(), licence="Another"), [], tmp_path)
    assert [engine.exists() for engine in engines] == [False, True]


def test_an_export_says_when_it_outdates_a_folder_that_was_handed_over(tmp_path, caplog):
    darknet().save(source := tmp_path / "m.onnx")
    export(source, for_="deepstream", output=tmp_path / "out")
    assert "earlier model" not in caplog.text
    export(source, fp32=True, for_="ultralytics", output=tmp_path / "out")
    assert "deepstream still holds the earlier model" in caplog.text


def test_a_model_for_dla_is_refused_by_name(tmp_path):
    darknet().save(tmp_path / "m.onnx")
    with pytest.raises(YoloEdgeError, match="without --dla"):
        export(tmp_path / "m.onnx", for_="ultralytics", dla=0, output=tmp_path / "out")
