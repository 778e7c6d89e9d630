"""`yolo-edge distill` on the first two thirds of a video, scored on the last third.

    python -m benchmarks.distill [VIDEO]... [--minutes 5] [--weights MODEL] [--keep DIR]

Run it on an idle machine. The teacher is yolo11n at 640, and each video takes about a minute more
than `--minutes`. Other options, such as `--steps` and `--size`, are passed on to the command. A
VIDEO is one of the names below, or a file of your own in the form PATH:CLASS.

ADL-Rundle-6 is scored on its true labels. All videos are scored on the teacher's boxes, once on
those over its default threshold and once on those over 0.5, with no box ignored. The gap is from
the starting weights with an ordinary input of about as many pixels as the student's. They are also
scored at their own size, and with the student's input, warp included. The teacher is also scored on
frames that are moved by three of its pixels, to show how much of its own boxes is chance. Other
scenes are COCO's validation images, with the student's input. The speed-up is the median of nine
rounds in turns, on the video's own decoded frames.
"""

import argparse
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.cpu.inputs import COCO, CROWD, MODELS, VIDEO, YOLO11N
from benchmarks.cpu.timing import in_turns, timed
from benchmarks.gpu.tables import Row, print_table
from tests.rigs.environment import DATA, yolo_edge
from tests.rigs.streams import ffmpeg
from yolo_edge import Detections, Detector
from yolo_edge.datasets import Sample, load_dataset
from yolo_edge.detections import SCORING_CONF
from yolo_edge.distill.inputs import with_camera_input
from yolo_edge.distill.report import REPORT_FILE, DistillReport
from yolo_edge.distill.student import runnable
from yolo_edge.evaluation import score
from yolo_edge.images.frames import Frame
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model.onnx_model import MODEL_FILE
from yolo_edge.sources import read_frames
from yolo_edge.support.arrays import Floats
from yolo_edge.support.stored import decode
from yolo_edge.support.thresholds import DEFAULT_CONF
from yolo_edge.train.inputs import without_warp

# A copied stream may end with frames from a little past its cut.
SKIPPED_FRAMES = 5
TIMED_FRAMES = 16
MOVED_SHARE = 3 / 640


@dataclass(frozen=True)
class Video:
    """`truth` is a file of MOTChallenge's. Played `backwards`, its start is what is scored."""

    path: Path
    label: str
    truth: Path | None = None
    backwards: bool = False


VIDEOS = {
    "adl": Video(CROWD, "person", CROWD.with_suffix(".gt.txt")),
    "people": Video(VIDEO, "person"),
    "vehicles": Video(DATA / "video/vehicles.mp4", "car"),
    "adl-backwards": Video(CROWD, "person", CROWD.with_suffix(".gt.txt"), backwards=True),
}


def video_named(name: str) -> Video:
    path, colon, label = name.rpartition(":")
    if name not in VIDEOS and not colon:
        raise SystemExit(f"There is no video {name}. Write other options as --steps=100.")
    return VIDEOS.get(name) or Video(Path(path), label)


def parted(video: Video, learnt: Path) -> tuple[int, list[Frame]]:
    """Writes the part to learn from. Gives the frames to score on, and the first one's number."""
    count = sum(1 for _ in read_frames(video.path))
    if video.backwards:
        first, end = 0, count // 3 - SKIPPED_FRAMES
        reverse = f"trim=start_frame={count // 3},reverse,setpts=N/FRAME_RATE/TB"
        ffmpeg("-i", video.path, "-an", "-vf", reverse, "-crf", 18, "-preset", "veryfast", learnt)
    else:
        first, end = 2 * count // 3 + SKIPPED_FRAMES, count
        ffmpeg("-i", video.path, "-an", "-c", "copy", "-frames:v", 2 * count // 3, learnt)
    return first, list(islice(read_frames(video.path), first, end))


def as_sample(boxes: Floats, frame: Frame) -> Sample:
    size, unmarked = (frame.width, frame.height), np.zeros(len(boxes), bool)
    inside = boxes.clip(0, size * 2).astype(np.float32)
    return Sample(Path(), *size, inside, np.zeros(len(boxes), np.int32), unmarked, unmarked)


def true_samples(truth: Path, first: int, frames: Sequence[Frame]) -> list[Sample]:
    rows = np.loadtxt(truth, np.float32, delimiter=",")
    boxes = np.hstack((rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]))
    return [as_sample(boxes[rows[:, 0] == n], f) for n, f in enumerate(frames, first + 1)]


def found_when_moved(detector: Detector, frame: Frame) -> Detections:
    pixels = round(MOVED_SHARE * frame.width)
    found = detector(np.roll(frame.to_bgr(), pixels, 1), conf=SCORING_CONF)
    return replace(found, xyxy=found.xyxy - np.array([pixels, 0, pixels, 0], np.float32))


def gap_row(name: str, reference: str, aps: Sequence[float], goal: float) -> Row:
    teacher, own_size, start, same_input, student, moved = aps
    return {
        "Video": name,
        "Scored on": reference,
        "Teacher": f"{teacher:.1f}",
        "Teacher, moved": f"{moved:.1f}",
        "Start, own size": f"{own_size:.1f}",
        "Start": f"{start:.1f}",
        "Start, student's input": f"{same_input:.1f}",
        "Student": f"{student:.1f}",
        "Gap closed": f"{(student - start) / (goal - start):.0%}",
    }


def agreement_rows(
    name: str, detectors: Sequence[Detector], first: int, frames: Sequence[Frame]
) -> list[Row]:
    video, rows = video_named(name), []
    found = [detector.detect(frames, conf=SCORING_CONF) for detector in detectors]
    found.append([found_when_moved(detectors[0], frame) for frame in frames])

    def aps(samples: Sequence[Sample]) -> list[float]:
        pairs = zip(found, [*detectors, detectors[0]], strict=True)
        return [100 * score(own, samples, d.names, [video.label]).ap for own, d in pairs]

    def sure(boxes: Detections, conf: float) -> Floats:
        wanted = boxes.class_id == detectors[0].names.index(video.label)
        return boxes.xyxy[wanted & (boxes.confidence > conf)]

    if video.truth:
        on_truth = aps(true_samples(video.truth, first, frames))
        rows.append(gap_row(name, "true labels", on_truth, goal=on_truth[0]))
    for conf in (DEFAULT_CONF, 0.5):
        samples = [as_sample(sure(d, conf), f) for d, f in zip(found[0], frames, strict=True)]
        rows.append(gap_row(name, f"the teacher over {conf}", aps(samples), goal=100))
    return rows


def elsewhere(start: Detector, student: Detector, label: str) -> Row:
    coco = load_dataset(COCO)
    samples = coco.split("val")
    images = [sample.image for sample in samples]
    before, after = (
        score(d.detect(images, conf=SCORING_CONF), samples, d.names, coco.names).per_class
        for d in (start, student)
    )
    kinds = {"COCO person": ["person"], "COCO, its class": [label], "COCO, all": list(after)}
    return {
        title: " to ".join(
            f"{100 * np.mean([own[name].ap for name in names]):.1f}" for own in (before, after)
        )
        if set(names) <= set(after)
        else ""
        for title, names in kinds.items()
    }


def speed_up(teacher: Detector, student: Detector, frames: Sequence[Frame]) -> str:
    contenders = [timed(detector, frames[:TIMED_FRAMES]) for detector in (teacher, student)]  # type: ignore[arg-type]
    slow, fast = in_turns(contenders, 9, 0.3)
    ratios = np.divide(slow, fast)
    times = f"{1000 * median(fast):.2f} against {1000 * median(slow):.2f} ms"
    return f"{np.median(ratios):.2f}x ({ratios.min():.2f} to {ratios.max():.2f}), {times}"


def measure(name: str, weights: Path, more: Sequence[str], folder: Path) -> tuple[Row, list[Row]]:
    video = video_named(name)
    output = folder / (name if name in VIDEOS else video.path.stem)
    earlier = output.with_suffix(video.path.suffix)
    first, frames = parted(video, earlier)
    began = time.monotonic()
    files = ["--source", earlier, "--weights", weights, "-o", output]
    done = yolo_edge("distill", YOLO11N, *files, *more)
    seconds = time.monotonic() - began
    print(done.stderr, flush=True)
    report = decode((output / REPORT_FILE).read_text(), DistillReport, output)

    warp = load_model(output / MODEL_FILE, ModelOptions()).onnx.description.input.warp
    untrained = with_camera_input(load_model(weights, ModelOptions()).onnx, report.size, warp)
    models = [YOLO11N, weights, runnable(without_warp(untrained)), runnable(untrained), output]
    with ExitStack() as opened:
        detectors = [opened.enter_context(Detector(model)) for model in models]
        teacher, *_, start, student = detectors
        run: Row = {
            "Video": name,
            "Seconds": f"{seconds:.0f}",
            "Steps": f"{report.steps} + {report.steps_on_all_frames}",
            "Size": "{}x{}".format(*report.size) + ", warped" * report.warped,
            "Speed-up": speed_up(teacher, student, frames),
            "Verdict": "no good" if report.faults else "good",
        }
        return run | elsewhere(start, student, video.label), agreement_rows(
            name, detectors, first, frames
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("videos", nargs="*", metavar="VIDEO", help=", ".join(VIDEOS))
    parser.add_argument("--minutes", default="5")
    parser.add_argument("--weights", type=Path, default=MODELS / "yolox_nano.onnx")
    parser.add_argument("--keep", type=Path, help="A folder to leave the students in.")
    options, more = parser.parse_known_args()
    for name in options.videos:
        video_named(name)
    more += ["--minutes", options.minutes]
    with TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        results = [
            measure(name, options.weights, more, folder) for name in options.videos or VIDEOS
        ]
    print_table("The runs, and AP on other scenes from start to student", [r for r, _ in results])
    print_table("AP on the last third", [row for _, rows in results for row in rows])


if __name__ == "__main__":
    main()
