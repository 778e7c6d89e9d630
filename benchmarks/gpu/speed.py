"""Times the GPU runtime beside its peers, on the same network and frames, and prints the tables.

    python -m benchmarks.gpu.speed DATA

It needs a GPU, the [gpu] and [train] extras, and torchvision. DATA holds the files that
inputs.py names. Both sides run the same FP16 network in PyTorch, so TensorRT is not needed.
No pair is timed unless its detections agree. Run it on an idle machine.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from msgspec import structs

from benchmarks.gpu.inputs import SCENES, Inputs
from benchmarks.gpu.kernels import open_kernels
from benchmarks.gpu.peers import AllOnGpu, CpuLetterbox
from benchmarks.gpu.tables import Row, print_table
from yolo_edge import Detections, Detector
from yolo_edge.detections import Thresholds
from yolo_edge.detections.boxes import iou
from yolo_edge.hardware.cuda_driver import first_gpu
from yolo_edge.runtime.gpu.device import Gpu

# The most microseconds that decoding and NMS should take on an H100, by threshold.
H100_TARGETS = {0.25: 25, 0.001: 150}


def require_agreement(
    ours: Sequence[Detections], theirs: Sequence[Detections], conf: float
) -> None:
    """Nine in ten of each side's boxes, of those clear of the threshold, are the other's too."""
    for pair in zip(ours, theirs, strict=True):
        for one, other in (pair, pair[::-1]):
            clear = one[one.confidence > 1.1 * conf]
            twins = (
                (iou(clear.xyxy[:, None], other.xyxy) > 0.9)
                & (clear.class_id[:, None] == other.class_id)
                & (abs(clear.confidence[:, None] - other.confidence) < 0.02)
            )
            if (matched := twins.any(1).sum()) < 0.9 * len(clear):
                raise SystemExit(f"The detections disagree: {matched} of {len(clear)} match.")


def race(ours: Callable, theirs: Callable, conf: float, runs: int, target: float) -> Row:
    """Median wall times. The two take turns, in stretches, so that a drift touches both."""
    for _ in range(2):  # The first run is made of plain launches.
        require_agreement(found := ours(), theirs(), conf)
    seconds = ([], [])
    for stretch in np.array_split(range(runs), 4):
        for contender, times in zip((ours, theirs), seconds, strict=True):
            for _ in stretch:
                began = time.perf_counter()
                contender()
                times.append(time.perf_counter() - began)
    own, peer = (1e6 * statistics.median(times) for times in seconds)
    return {
        "boxes": len(found[0]),
        "ours, us": round(own),
        "peer, us": round(peer),
        "speed-up": f"{peer / own:.2f}",
        f"{target}x met": peer >= target * own,
    }


def frame_to_boxes(inputs: Inputs, options: argparse.Namespace) -> Iterator[Row]:
    """A batch of 1080p frames in host memory to boxes in host memory, against a CPU letterbox"""
    thresholds = Thresholds()
    # yolov4-tiny's result does not depend on its input, so only yolov5n checks the letterboxes.
    cases = [("yolov5n", "crowded"), *product(["yolov4-tiny"], options.scenes)]
    for (name, scene), batch in product(cases, options.batches):
        model = inputs.model if name == "yolov5n" else inputs.yolov4_tiny(scene)
        model = replace(model, build=structs.replace(model.build, max_batch=batch))
        images = [inputs.images[scene].copy() for _ in range(batch)]
        peer = CpuLetterbox(model, thresholds)
        with Detector(model, backend="torch") as detector:
            calls = (partial(side.detect, images) for side in (detector, peer))
            result = race(*calls, thresholds.conf, options.runs, 2)
        yield {"network": name, "scene": scene, "batch": batch} | result


def around_the_network(inputs: Inputs, options: argparse.Namespace) -> Iterator[Row]:
    """Preprocessing, decoding and NMS of a frame on the GPU, against torch and torchvision"""
    description = inputs.model.description
    for scene, conf in product(options.scenes, H100_TARGETS):
        image, heads, thresholds = inputs.images[scene], inputs.heads[scene], Thresholds(conf)
        peer = AllOnGpu(description, thresholds, image, heads)
        with open_kernels(description, thresholds, heads) as kernels:
            kernels.put_on_device(image)
            ours = partial(kernels.detect, kernels.graph_of(*kernels.stages))
            peer.detect()
            np.testing.assert_allclose(kernels.network_input(), peer.network_input(), atol=3 / 255)
            result = race(ours, peer.detect, conf, options.runs, 4)
        yield {"scene": scene, "conf": conf} | result


def decode_and_nms(inputs: Inputs, options: argparse.Namespace) -> Iterator[Row]:
    """Decoding and NMS alone, by CUDA events"""
    description = inputs.model.description
    anchors = sum(len(head.anchors) * head.rows * head.columns for head in description.heads)
    for scene, (conf, target) in product(options.scenes, H100_TARGETS.items()):
        with open_kernels(description, Thresholds(conf), inputs.heads[scene]) as kernels:
            kernels.put_on_device(inputs.images[scene])
            launches = [kernels.graph_of("decode", "suppress")] * options.runs
            seconds = statistics.median(kernels.gpu.seconds_of(launches))
        yield {
            "anchors x classes": f"{anchors} x {len(description.names)}",
            "scene": scene,
            "conf": conf,
            "us": f"{1e6 * seconds:.1f}",
            "target on an H100, us": target,
        }


def host_time(inputs: Inputs, options: argparse.Namespace) -> Iterator[Row]:
    """The host's time for a frame too small for its copy to count, with the wait left out"""
    from pycuda.driver import Context

    image, seconds = cv2.resize(inputs.images["ordinary"], (32, 18)), []
    with (
        Detector(inputs.yolov4_tiny("ordinary"), backend="torch") as detector,
        closing(Gpu()) as gpu,
    ):
        detector(image)
        for _ in range(options.runs):
            began = time.perf_counter()
            pending = detector.start([image])
            starting = time.perf_counter() - began
            with gpu.current:
                Context.synchronize()
            began = time.perf_counter()
            pending()
            seconds.append(starting + time.perf_counter() - began)
    yield {"us, with the driver's launch": f"{1e6 * statistics.median(seconds):.1f}", "target": 50}


TABLES = {
    "kernels": decode_and_nms,
    "around": around_the_network,
    "frames": frame_to_boxes,
    "host": host_time,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=SCENES)
    parser.add_argument("--batches", nargs="+", type=int, default=(1, 8))
    parser.add_argument("--side", type=int, default=416, help="of the network's input")
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args(arguments)
    inputs = Inputs(options.data, options.side)
    print(f"On {first_gpu()}, at {options.side} pixels. Medians of {options.runs} runs.")
    for name in options.tables:
        print_table(TABLES[name].__doc__, TABLES[name](inputs, options))


if __name__ == "__main__":
    main()
