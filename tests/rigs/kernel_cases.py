"""Models, frames and comparisons for the GPU tests. None of them needs data."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests.rigs.networks import random_model
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.detections.boxes import iou
from yolo_edge.images.frames import Frame
from yolo_edge.model.description import BuildOptions
from yolo_edge.runtime.postprocess import postprocess
from yolo_edge.runtime.preprocess import preprocess
from yolo_edge.runtime.reference import cpu_session

LAYOUTS = ("bgr", "bgrx", "nv12", "i420")
# The fixture only plugs the GPU in, so examples may share it.
on_one_gpu = settings(suppress_health_check=list(HealthCheck))


def _conv(filters, activation, size=3, **more):
    more |= {"filters": filters, "size": size, "activation": activation}
    options = "".join(f"{key}={value}\n" for key, value in more.items())
    return f"[convolutional]\npad=1\n{options}"


def _head(mask):
    anchors = "anchors=6,8,12,10,20,24,40,30\nnum=4\nclasses=3"
    return _conv(16, "linear", 1) + f"[yolo]\nmask={mask}\n{anchors}\nscale_x_y=1.05\n"


# It holds every layer that a detector can have.
CFG = "".join(
    (
        "[net]\nwidth=64\nheight=48\nchannels=3\nletter_box=1\n",
        _conv(16, "leaky", stride=2, batch_normalize=1),
        "[maxpool]\nsize=2\nstride=2\n",
        _conv(32, "mish"),
        "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n",
        _conv(32, "swish", groups=2),
        "[shortcut]\nfrom=-2\nactivation=relu\n",
        "[avgpool]\n",
        _conv(32, "logistic", 1),
        "[scale_channels]\nfrom=-3\n",
        "[maxpool]\nsize=5\nstride=1\n",
        _conv(16, "leaky", stride=2),
        "[maxpool]\nsize=2\nstride=1\n",
        _head("2,3"),
        "[route]\nlayers=-3\n[upsample]\nstride=2\n[route]\nlayers=-1,2\n",
        _head("0,1"),
    )
)


def small_model(precision="fp32", **build):
    model = replace(write_onnx(random_model(CFG)), build=BuildOptions(precision, **build))
    if precision != "int8":
        return model
    # Calibration imports PyAV, which is too large for scripts/gpu-check.sh to pack.
    return pytest.importorskip("tests.engines.samples").quantised(model, **build)


def as_fp32(model):
    """A float model that the CPU runs in float32, also where it has bfloat16."""
    return model if model.build.precision == "int8" else replace(model, build=BuildOptions("fp32"))


def on_cpu(model, thresholds, frames):
    """The kernels' twins round the graph as it is. The CPU backend's rewrites round otherwise."""
    session, description = cpu_session(model.proto), model.description
    tensor = np.empty((1, 3, description.input.height, description.input.width), np.float32)
    found = []
    for frame in frames:
        place = preprocess(frame, description.input, tensor[0])
        heads = session.run([head.output for head in description.heads], {"images": tensor})
        found.append(postprocess([head[0] for head in heads], description, thresholds, place))
    return found


def random_frame(width, height, layout="bgr", seed=0, padding=0, **colour):
    """Noise, in planes whose rows have `padding` spare bytes."""
    random = np.random.default_rng(seed)
    half = ((height + 1) // 2, (width + 1) // 2)
    shapes = {
        "bgr": [(height, width, 3)],
        "bgrx": [(height, width, 4)],
        "nv12": [(height, width), (*half, 2)],
        "i420": [(height, width), half, half],
    }[layout]
    planes = []
    for shape in shapes:
        row = int(np.prod(shape[1:]))
        pitched = random.integers(0, 256, (shape[0], row + padding), np.uint8)
        planes.append(pitched[:, :row].reshape(shape))
    return Frame(tuple(planes), layout, **colour)


def scene(width, height, seed):
    """Broad patches of colour, which a random network tells apart better than noise."""
    return Frame((cv2.resize(random_frame(7, 5, seed=seed).planes[0], (width, height)),))


def assert_same(found, expected):
    """The same detections in the same order, up to the rounding of an exponential."""
    np.testing.assert_array_equal(found.class_id, expected.class_id, strict=True)
    np.testing.assert_allclose(found.confidence, expected.confidence, rtol=1e-5)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, rtol=1e-5, atol=0.01)


def assert_same_but_for_near_ties(found, expected):
    """For a network's own logits, where that rounding can swap two neighbours."""
    np.testing.assert_allclose(found.confidence, expected.confidence, rtol=1e-5)
    if len(found):
        apart = abs(found.xyxy[:, None] - expected.xyxy).max(2)
        apart += found.class_id[:, None] != expected.class_id
        assert_same(found[apart.argmin(0)], expected)


def assert_alike(found, expected, score_tolerance=1e-3, share=0.95):
    """For two ways of computing a network, where rounding can tip a threshold or a near tie."""
    assert len(expected), "the case shows nothing"
    twins = (
        (iou(found.xyxy[:, None], expected.xyxy) > 0.9)
        & (found.class_id[:, None] == expected.class_id)
        & (abs(found.confidence[:, None] - expected.confidence) <= score_tolerance)
    )
    assert twins.any(0).mean() >= share
    assert twins.any(1).mean() >= share


def column(printed, heading):
    """Its cells, from every Markdown table that has it."""
    cells = []
    for table in printed.split("\n\n"):
        lines = [line.split("|")[1:-1] for line in table.splitlines() if line.startswith("|")]
        rows = [[cell.strip() for cell in line] for line in lines]
        if rows and heading in rows[0]:
            cells += [row[rows[0].index(heading)] for row in rows[2:]]
    return cells
