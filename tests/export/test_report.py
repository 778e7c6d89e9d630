"""The verdict, the marks on the images, and the page as a browser lays it out."""

import base64
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from msgspec import structs

from tests.rigs.browser import browser  # noqa: F401
from tests.rigs.looks import as_footage, street
from tests.rigs.networks import cfg, conv, head, random_model
from yolo_edge import Detector, YoloEdgeError
from yolo_edge.calibration.guard import DEFAULT_MAX_DROP
from yolo_edge.detections import Detections
from yolo_edge.export import export
from yolo_edge.export.cpu_check import CpuReport
from yolo_edge.export.engine_report import EngineReport
from yolo_edge.export.page import pairs_in, render_page
from yolo_edge.export.pairs import pair_of
from yolo_edge.export.verdict import judge_float
from yolo_edge.loading.checkpoint import Checkpoint
from yolo_edge.model.onnx_model import OnnxModel

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """An INT8 export of one class, calibrated on one camera's frames."""
    folder = tmp_path_factory.mktemp("report")
    (frames := folder / "gate").mkdir()
    for moment in range(24):
        cv2.imwrite(str(frames / f"{moment}.png"), street(2 * moment))
    network = random_model(cfg(conv(16, 3, stride=2), conv(16, 3, stride=2), head()))
    Checkpoint(network).save(source := folder / "best.safetensors")
    return export(source, int8=True, calib=frames, max_drop=90, classes=[0], output=folder / "out")


def concluded(exported, changes=(), **int8):
    """The report of an export with no flaw but those that are given."""
    sound = {"loss_range": (0.1, 1.2), "max_drop": DEFAULT_MAX_DROP, "too_alike": False}
    int8 = structs.replace(exported.report.int8, **sound | int8)
    report = structs.replace(exported.report, **{"int8": int8, "cpu": None} | dict(changes))
    report.conclude()
    return report


def test_terminal_json_and_page_open_with_one_verdict_and_call_out_one_scene(exported):
    stored = json.loads((exported.folder / "report.json").read_text())
    int8, verdict = stored["int8"], stored["verdict"]
    assert (int8["scenes"], int8["too_alike"], int8["checked_on"]) == (1, True, "gate")
    assert int8["loss_range"] == int8["trials"][-1]["loss_range"]
    assert int8["loss_range"][0] < int8["loss_range"][1]
    assert exported.report.summary()[0] == verdict["sentence"]
    assert "too alike to vouch for other scenes" in " ".join(verdict["advice"])
    page = (exported.folder / "report.html").read_text()
    assert f'<p id="verdict"><b>{verdict["sentence"].partition(":")[0]}:</b>' in page


def test_a_pass_says_how_much_on_what_and_what_was_not_checked(exported):
    assert concluded(exported).verdict.sentence == (
        "Passed: this 8-bit (INT8) model may lose up to 1.2% of the original's accuracy on "
        "pictures like the 8 images from gate that it was checked on, and it has not been checked "
        "on other scenes, against labels or on a GPU."
    )
    on_gpu = concluded(exported, {"engine": EngineReport("a.engine", drop=0.1)}, float_ap=0.5)
    assert on_gpu.verdict.sentence.endswith("has not been checked on other scenes.")


@pytest.mark.parametrize(
    ("changes", "int8", "level", "said"),
    [
        ({}, {"max_drop": 10, "loss_range": (4, 7)}, "alarm", "only because the limit was raised"),
        ({}, {"max_drop": 5 * DEFAULT_MAX_DROP}, "caution", "5 times the default"),
        ({}, {"too_alike": True}, "caution", "too alike"),
        ({}, {"size": (64, 64)}, "caution", "at this input size"),
        ({"cpu": CpuReport("INT8", 1, "FP32", 2, 5)}, {}, "alarm", "--backend reference"),
        ({"int8": None}, {}, "caution", "came without its report"),
    ],
)
def test_each_flaw_changes_the_verdict(exported, changes, int8, level, said):
    report = concluded(exported, changes, **int8)
    assert report.verdict.level == level and said in " ".join(report.verdict.lines())
    assert f'<body class="{level}">' in render_page(report, [])


def test_fp16_says_that_accuracy_was_not_measured_and_what_to_run(exported, tmp_path, caplog):
    caplog.set_level("INFO", "yolo_edge")
    result = export(exported.folder.with_name("best.safetensors"), output=tmp_path)
    for text in (caplog.text, (tmp_path / "report.html").read_text()):
        assert "accuracy was not measured" in text and "yolo-edge eval EXPORT --data" in text
    assert OnnxModel.load(result.model).calibrated_on is None


@pytest.mark.parametrize(
    ("engine_drop", "said"),
    [(None, "0.4% of it on the given images in a simulation"), (0.1, "0.1% of it")],
)
def test_an_estimate_for_fp16_is_given_as_one(engine_drop, said):
    sentence = judge_float("fp16", engine_drop, 0.4).sentence
    assert said in sentence and ("nor checked on a GPU" in sentence) == (engine_drop is None)


def test_the_ranges_and_the_marks_outlast_another_size_and_batch(exported, tmp_path):
    looks = OnnxModel.load(exported.model).calibrated_on
    again = export(exported.folder, size=64, batch=2, output=tmp_path)
    with Detector(again.folder, backend="reference", size=96, classes=[0]) as detector:
        assert detector.calibrated_on == looks is not None
    first, second = (pairs_in((r.folder / "report.html").read_text()) for r in (exported, again))
    assert first == second and all(pair.notes for pair in first) and len(first) == 6


def test_a_report_of_0_2_0_is_not_shown_as_if_it_had_a_range(tmp_path):
    old = shutil.copytree(FORMATS / "export-0.2.0", tmp_path / "old")
    report = export(old, batch=2, output=old).report
    assert report.int8.loss_range is None and report.int8.calibration_images == 12
    assert report.verdict.sentence.startswith("Passed only an older, weaker check")
    page = (old / "report.html").read_text()
    assert (
        "9 exports" not in page and "% to " not in page and "calibration images cover" not in page
    )


def test_version_1_of_the_ranges_opens_and_a_newer_or_damaged_one_is_refused(tmp_path):
    path = FORMATS / "calibrated-on-version-1.onnx"
    assert OnnxModel.load(path).calibrated_on.brightness == ((131.9, 133.9),)
    for change, cause in (({"version": 3}, "Upgrade"), ({"noise": []}, "damaged metadata")):
        proto = onnx.load(path)
        (entry,) = (each for each in proto.metadata_props if each.key.endswith("calibrated_on"))
        entry.value = json.dumps(json.loads(entry.value) | change)
        onnx.save(proto, tmp_path / "changed.onnx")
        with pytest.raises(YoloEdgeError, match=cause):
            OnnxModel.load(tmp_path / "changed.onnx")


def found(*rows):
    rows = np.float32(rows).reshape(-1, 5)
    return Detections(rows[:, :4], rows[:, 4], np.zeros(len(rows), np.int32))


def yellow_pixels(jpeg):
    image = cv2.imdecode(np.frombuffer(base64.b64decode(jpeg), np.uint8), cv2.IMREAD_COLOR)
    return cv2.countNonZero(cv2.inRange(image, (0, 150, 150), (110, 255, 255)))


@pytest.mark.parametrize(
    ("in_int8", "note"),
    [
        ([], "1. <cat>: INT8 misses it"),
        ([(20, 20, 80, 80, 0.1)], "misses it, as the score goes from 0.60 to 0.10"),
        ([(20, 20, 80, 80, 0.8)], "1. <cat>: the score goes from 0.60 to 0.80"),
        ([(20, 20, 80, 60, 0.6)], "overlap by only 67%"),
        ([(20, 20, 80, 80, 0.6), (22, 20, 80, 80, 0.5)], "only INT8 finds it"),
        ([(20, 20, 80, 81, 0.61), (100, 20, 120, 80, 0.2)], "Both models find the same"),
    ],
)
def test_a_difference_is_marked_in_both_images_and_put_in_words(exported, in_int8, note):
    (picture,) = as_footage([np.full((120, 160, 3), 90, np.uint8)])
    pair = pair_of(picture, found((20, 20, 80, 80, 0.6)), found(*in_int8), ["<cat>"])
    assert len(pair.notes) == 1 and note in pair.notes[0]
    marked = [yellow_pixels(jpeg) > 300 for jpeg in (pair.float_jpeg, pair.int8_jpeg)]
    assert marked == ["Both" not in note] * 2
    page = render_page(exported.report, [pair])
    assert "<cat>" not in page and pairs_in(page) == [pair]


# The least contrast of any text, how many lines print over others, and the width of the page.
_INSPECT = """
document.querySelectorAll("details").forEach((details) => (details.open = true));
const luminance = (color) => color.match(/[\\d.]+/g).slice(0, 3).map((level) => level / 255)
  .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4))
  .reduce((sum, v, channel) => sum + v * [0.2126, 0.7152, 0.0722][channel], 0.05);
const behind = (element) => {
  const color = getComputedStyle(element).backgroundColor;
  return color.startsWith("rgba") ? behind(element.parentElement) : color;
};
const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), lines = [];
let contrast = 21;
while (texts.nextNode()) {
  const text = texts.currentNode, range = new Range(), element = text.parentElement;
  if (!text.data.trim()) continue;
  const ratio = luminance(getComputedStyle(element).color) / luminance(behind(element));
  contrast = Math.min(contrast, Math.max(ratio, 1 / ratio));
  range.selectNode(text);
  lines.push(...range.getClientRects());
}
const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
  && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
const overprints = lines.filter((a, n) => lines.slice(0, n).some((b) => overlap(a, b))).length;
return [contrast, overprints, document.documentElement.scrollWidth];
"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_fits_a_phone_and_all_its_text_can_be_read(exported, browser, tmp_path, scheme):  # noqa: F811
    phone = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    long_name = "/model.22/cv3.0/cv3.0.1/cv3.0.1.0/conv/Conv"
    layers = [structs.replace(layer, name=long_name) for layer in exported.report.int8.layers] * 5
    trials = [structs.replace(trial, ap=0.4) for trial in exported.report.int8.trials]
    pairs = pairs_in((exported.folder / "report.html").read_text())
    looks = OnnxModel.load(exported.model).calibrated_on
    for flaw in ({}, {"too_alike": True}, {"max_drop": 10, "loss_range": (4, 7)}):
        report = concluded(exported, layers=layers, trials=trials, float_ap=0.5, **flaw)
        (page := tmp_path / "report.html").write_text(render_page(report, pairs, looks))
        browser.get(page.as_uri())
        contrast, overprints, width = browser.execute_script(_INSPECT)
        assert contrast >= 4.5 and overprints == 0 and width <= 320
