"""Detection transformers, against the PyTorch networks that their files were written from."""

import json

import cv2
import numpy as np
import onnx
import pytest

from tests.rigs.environment import data, require
from yolo_edge import Detector
from yolo_edge.evaluation import evaluate
from yolo_edge.images.files import read_image
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.loading.published import COCO_NAMES
from yolo_edge.model.onnx_model import INPUT_NAME, OPSET
from yolo_edge.runtime.reference import cpu_session
from yolo_edge.support.errors import YoloEdgeError

torch = pytest.importorskip("torch")
detrs = pytest.importorskip("tests.rigs.detrs")
TorchGraph = pytest.importorskip("yolo_edge.runtime.gpu.torch_graph").TorchGraph

CONF = 0.02
IMAGE = np.random.default_rng(1).integers(0, 256, (8, 12, 3), np.uint8).repeat(8, 0).repeat(8, 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def load(path, **options):
    return load_model(path, ModelOptions(**options)).onnx


def assert_finds_as(network, path, *, mean=0, deviation=1, softmax=False, kept=None, **options):
    """`kept` are the logits that are classes, if not all are."""
    pixels = torch.from_numpy(IMAGE[..., ::-1].copy()).permute(2, 0, 1) / 255
    with torch.no_grad():
        logits, boxes = (part[0] for part in network(((pixels - mean) / deviation)[None]))
    scores = logits.softmax(-1)[:, :-1] if softmax else logits.sigmoid()
    if softmax:
        scores = scores * (scores == scores.amax(1, keepdim=True))
    scores = scores[:, kept or slice(None)].numpy()
    query, ids = np.nonzero(scores > CONF)
    order = np.argsort(-scores[query, ids])
    # The frame is stretched to the input.
    frame = IMAGE.repeat(3, 1)
    corners = detrs.corners(boxes).clamp(0, 1).numpy() * np.tile(frame.shape[1::-1], 2)
    with Detector(path, conf=CONF, max_det=1000, **options) as detector:
        found = detector(frame)
        names = detector.names
    assert len(found) == len(order) > 2
    np.testing.assert_allclose(found.confidence, scores[query, ids][order], atol=2e-3)
    for box, class_id in zip(corners[query], ids, strict=True):
        assert np.abs(found.xyxy[found.class_id == class_id] - box).max(1).min() < 0.2
    return names


NORMALISED = {"mean": detrs.MEAN, "deviation": detrs.DEVIATION}


@pytest.mark.parametrize(
    ("ending", "written"),
    [
        ("sizes", {"opset": 16}),
        ("sizes", {"logits": 4}),
        ("height first", {"logits": 1}),
        ("ultralytics", {"batch": 1, "opset": 20}),
        ("older ultralytics", {"logits": 2, "opset": 18}),
        ("deepstream", {"batch": 1}),
        ("hugging face", {}),
    ],
)
def test_each_ending_of_a_convolutional_detr(path, ending, written):
    assert_finds_as(detrs.write(path, ending, **written), path)
    assert load(path).description.has_queries


@pytest.mark.parametrize("ending", ["sizes", "rf-detr"])
def test_a_vision_transformer_gets_normalised_pixels(path, ending):
    assert_finds_as(detrs.write(path, ending, "patches", logits=4, batch=1), path, **NORMALISED)


@pytest.mark.parametrize("ending", ["hugging face", "probabilities"])
def test_a_background_class_under_a_softmax(path, ending):
    network = detrs.write(path, ending, "plain", logits=4, background=True)
    assert len(assert_finds_as(network, path, softmax=True, **NORMALISED)) == 3


@pytest.mark.parametrize("body", ["deformable", "plain"])
def test_a_graph_that_does_not_tell_needs_its_family(path, body):
    network = detrs.write(path, "hugging face", body)
    with pytest.raises(YoloEdgeError, match=r"--family: rt-detr .* rf-detr .* detr"):
        load(path)
    assert_finds_as(network, path, family="rf-detr", **NORMALISED)
    assert_finds_as(network, path, family="rt-detr")


@pytest.mark.parametrize(
    ("ending", "written", "options", "message"),
    [
        ("sizes", {}, {"family": "detr"}, "scores are no softmax"),
        ("rf-detr", {}, {"family": "detr"}, "scores are no softmax"),
        ("ultralytics", {}, {"family": "end-to-end"}, "DETR, not a YOLO"),
        ("sizes", {}, {"size": (128, 128)}, "fixed to 96x64"),
        ("sizes", {"batch": 2}, {}, "fixed to 2 images"),
        ("raw corners", {}, {}, "boxes are corners"),
        ("raw pixels", {}, {}, "boxes are pixels"),
        ("squared scores", {}, {}, "not a top-k of its queries"),
        ("masks", {}, {}, "a segmentation model"),
        ("rf-detr", {"rfdetr_inference": "{"}, {}, "rfdetr_inference cannot be read"),
    ],
)
def test_what_would_be_misread_is_refused(path, ending, written, options, message):
    detrs.write(path, ending, **written)
    with pytest.raises(YoloEdgeError, match=message):
        load(path, **options)


@pytest.mark.parametrize(
    ("ending", "body", "written"),
    [
        ("sizes", "convolutions", {"opset": 16}),
        ("ultralytics", "convolutions", {"batch": 1, "opset": 20}),
        ("rf-detr", "patches", {"batch": 1}),
        ("hugging face", "plain", {"background": True}),
    ],
)
def test_each_image_of_a_batch_gets_its_own_result(path, ending, body, written):
    detrs.write(path, ending, body, **written)
    model = load(path)
    onnx.checker.check_model(model.proto, full_check=True)
    assert model.proto.opset_import[0].version == OPSET
    images = np.random.default_rng(0).random((3, 3, detrs.HEIGHT, detrs.WIDTH), np.float32)
    session = cpu_session(model.proto)
    alone = np.concatenate([session.run(None, {INPUT_NAME: image[None]})[0] for image in images])
    assert np.abs(alone[0] - alone[1]).max() > 0.1
    np.testing.assert_allclose(session.run(None, {INPUT_NAME: images})[0], alone, atol=2e-3)
    (by_torch,) = TorchGraph(model, "cpu", torch.float32)(torch.from_numpy(images))
    np.testing.assert_allclose(by_torch, alone, atol=2e-3)


def test_a_graph_that_cannot_take_batches_runs_one_frame_at_a_time(path):
    assert_finds_as(detrs.write(path, "running sum"), path, batch=4)
    assert load(path).keeps_box_arithmetic


def test_cocos_91_ids_become_its_80_classes(path, caplog):
    network = detrs.write(path, "rf-detr", "patches", logits=91)
    categories = json.loads(next(data("coco").rglob("*val*.json")).read_text())["categories"]
    ids = sorted(category["id"] for category in categories)
    assert assert_finds_as(network, path, kept=ids, **NORMALISED) == COCO_NAMES
    assert "read as COCO's ids" in caplog.text
    names = path.with_name("other.txt")
    names.write_text("\n".join(f"kind {number}" for number in range(80)))
    assert assert_finds_as(network, path, kept=ids, names=names, **NORMALISED)[79] == "kind 79"
    names.write_text("\n".join(f"kind {number}" for number in range(91)))
    assert len(load(path, names=names).description.names) == 91


def test_a_spare_logit_has_to_be_marked(path):
    network = detrs.write(path, "rf-detr", "patches")
    path.with_suffix(".names").write_text("cat\ndog\n")
    with pytest.raises(YoloEdgeError, match=r"lists 2 names.* N/A"):
        load(path)
    path.with_suffix(".names").write_text("N/A\ncat\ndog\n")
    assert assert_finds_as(network, path, kept=[1, 2], **NORMALISED) == ("cat", "dog")


def test_rf_detrs_metadata(path):
    stated = {"task": "detect", "means": [0.5] * 3, "stds": [0.25] * 3}
    stated["class_id_to_name"] = {0: "cat", 1: "dog"}
    network = detrs.write(path, "rf-detr", "patches", rfdetr_inference=json.dumps(stated))
    assert assert_finds_as(network, path, mean=0.5, deviation=0.25, kept=[0, 1]) == ("cat", "dog")


def test_ultralytics_metadata(path):
    detrs.write(path, "ultralytics", task="detect", names={0: "a", 1: "b", 2: "c"}, license="AGPL")
    description = load(path).description
    assert (description.names, description.licence) == (("a", "b", "c"), "AGPL")


def test_hugging_faces_files_beside_the_graph(tmp_path):
    path = tmp_path / "onnx" / "model.onnx"
    path.parent.mkdir()
    network = detrs.write(path, "hugging face", "deformable")
    config = {"model_type": "deformable_detr", "id2label": {0: "N/A", 1: "cat", 2: "dog"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    processor = {"do_normalize": True, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    assert assert_finds_as(network, path, mean=0.5, deviation=0.5, kept=[1, 2]) == ("cat", "dog")
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"do_normalize": False}))
    assert_finds_as(network, path, kept=[1, 2])
    (tmp_path / "config.json").write_text('{"id2label": {"7": "cat"}}')
    with pytest.raises(YoloEdgeError, match="--names"):
        load(path, family="rt-detr")


def test_deimv2_has_its_reference_ap_on_the_default_backend():
    result = evaluate(data("detr/deimv2_atto.onnx"), data=data("coco"), backend="cpu")
    assert 100 * result.scores.ap == pytest.approx(26.12, abs=0.3)


def test_facebooks_detr_finds_its_own_librarys_boxes(path):
    image = cv2.resize(read_image(data("coco/val2017/000000343803.jpg")), (224, 320))
    try:
        model, processor = detrs.write_facebook_detr(path)
    except OSError:
        require(False, "facebook/detr-resnet-50 from Hugging Face")
    with torch.no_grad():
        raw = model(**processor(image[..., ::-1].copy(), do_resize=False, return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(raw, 0.1, [image.shape[:2]])
    order = theirs["scores"].argsort(descending=True)
    with Detector(path, size=(224, 320), conf=0.1) as detector:
        found = detector(image)
        labels = [detector.names[index] for index in found.class_id]
    assert labels == [model.config.id2label[int(label)] for label in theirs["labels"][order]]
    assert labels[0] == "person"
    np.testing.assert_allclose(found.confidence, theirs["scores"][order], atol=2e-3)
    inside = theirs["boxes"][order].numpy().clip(0, (224, 320) * 2)
    np.testing.assert_allclose(found.xyxy, inside, atol=0.2)
