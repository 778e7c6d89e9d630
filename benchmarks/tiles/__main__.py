"""--tile beside supervision's InferenceSlicer, on 4K mosaics. Run it on an idle machine.

    python -m benchmarks.tiles [MODEL] [--tile 640] [--mosaics 8] [--columns 8] [--rounds 5]

The slicer calls a `Detector` of the same model, so the two differ only in how they cut and merge.
It runs with its defaults, with two threads, and with batches. AP is COCO's for people, from scores
over 0.001 and up to 1,000 boxes a picture. Counts and times are at the default threshold. A time
is the median of the rounds. With `--rounds 0`, nothing is timed.
"""

import argparse
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout
from io import StringIO
from statistics import median

import numpy as np
import supervision as sv
from faster_coco_eval import COCO, COCOeval_faster

from benchmarks.cpu.inputs import COCO as COCO_FOLDER
from benchmarks.cpu.inputs import MODELS
from benchmarks.cpu.timing import in_turns, timed
from benchmarks.gpu.tables import Row, print_table
from benchmarks.tiles.mosaics import mosaics
from yolo_edge import Detector
from yolo_edge.datasets import Sample, load_dataset
from yolo_edge.detections import SCORING_CONF, Detections
from yolo_edge.detections.boxes import iou
from yolo_edge.support.arrays import Pixels

MOST_BOXES = 1000
Finder = Callable[[Pixels], Detections | sv.Detections]


def contenders(model: str, tile: int, conf: float | None, opened: ExitStack) -> dict[str, Finder]:
    def detector(**options: int) -> Detector:
        made = Detector(model, conf=conf, classes=["person"], max_det=MOST_BOXES, **options)
        return opened.enter_context(made)

    plain, batched = detector(), detector(batch=2)

    larger = tile * 4 // 3

    def one(image: Pixels) -> sv.Detections:
        return plain.start([image])()[0].to_supervision()

    def several(images: list[Pixels]) -> list[sv.Detections]:
        return [found.to_supervision() for found in batched.detect(images)]

    return {
        f"--tile {tile}": detector(tile=tile),
        f"--tile {larger}": detector(tile=larger),
        "No tiles": plain,
        "Slicer": sv.InferenceSlicer(one, tile),
        f"Slicer at {larger}": sv.InferenceSlicer(one, larger, thread_workers=2),
        "Slicer, two threads": sv.InferenceSlicer(one, tile, thread_workers=2),
        "Slicer, one batch": sv.InferenceSlicer(several, tile, batch_size=1024),
    }


def counts(found: Sequence[Detections], samples: Sequence[Sample]) -> Row:
    """For a picture, on average: its boxes, and the people that one overlaps by over a half."""
    people = [
        (iou(sample.boxes[~sample.crowd, None], each.xyxy) > 0.5).any(1).sum()
        for each, sample in zip(found, samples, strict=True)
    ]
    boxes = [len(each) for each in found]
    return {"Boxes": round(np.mean(boxes)), "People found": round(np.mean(people))}


def average_precision(found: Sequence[Detections], samples: Sequence[Sample]) -> Row:
    """`eval` keeps to COCO's 100 boxes an image, which is fewer than a mosaic has people."""

    def annotation(image: int, box: np.ndarray, **more: object) -> Row:
        x1, y1, x2, y2 = box.tolist()
        place = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
        return {"image_id": image, "category_id": 1, **place, **more}

    labels = [
        annotation(image, box, iscrowd=int(crowd))
        for image, sample in enumerate(samples)
        for box, crowd in zip(sample.boxes, sample.crowd, strict=True)
    ]
    boxes = [
        annotation(image, box, score=float(score))
        for image, each in enumerate(found)
        for box, score in zip(each.xyxy, each.confidence, strict=True)
    ]
    with redirect_stdout(StringIO()):
        truth = COCO(
            {
                "images": [{"id": image} for image in range(len(samples))],
                "categories": [{"id": 1}],
                "annotations": [label | {"id": number} for number, label in enumerate(labels, 1)],
            }
        )
        scorer = COCOeval_faster(truth, truth.loadRes(boxes), "bbox")
        scorer.params.maxDets = [MOST_BOXES]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"][:, :, 0, 0, 0]
    return {"AP": f"{100 * precision.mean():.1f}", "AP50": f"{100 * precision[0].mean():.1f}"}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", nargs="?", default=str(MODELS / "yolo11n.onnx"))
    parser.add_argument("--split", default="val")
    for name, default in {"tile": 640, "mosaics": 8, "columns": 8, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args(arguments)
    made = mosaics(load_dataset(COCO_FOLDER), given.split, given.mosaics, given.columns)
    pictures, samples = zip(*made, strict=True)
    people = np.mean([np.count_nonzero(~sample.crowd) for sample in samples])

    with ExitStack() as opened:
        thorough = contenders(given.model, given.tile, SCORING_CONF, opened)
        usual = contenders(given.model, given.tile, None, opened)
        rows = [
            {"Method": name}
            | counts([usual[name](picture) for picture in pictures], samples)
            | average_precision([thorough[name](picture) for picture in pictures], samples)
            for name in usual
            if not name.startswith("Slicer,")  # They find what the plain slicer does.
        ]
        print_table(f"{len(pictures)} mosaics of {people:.0f} people on average", rows)
        if given.rounds:
            print_table("Time for a mosaic", times(usual, pictures, given.rounds))


def times(finders: dict[str, Finder], pictures: Sequence[Pixels], rounds: int) -> list[Row]:
    seconds = in_turns([timed(finder, pictures) for finder in finders.values()], rounds, 1.0)
    return [
        {
            "Method": name,
            "ms": round(1000 * median(own)),
            "Times the first": f"{median(np.divide(own, seconds[0])):.2f}",
        }
        for name, own in zip(finders, seconds, strict=True)
    ]


if __name__ == "__main__":
    main()
