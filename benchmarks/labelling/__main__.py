"""Each view of `data label`, alone and together, against people's labels. Nothing is timed.

    python -m benchmarks.labelling [MODEL]...

The video is ADL-Rundle-6, of which `data collect` takes a frame every 0.4 s. The photographs are
the test data's COCO validation images. AP counts boxes from a score of 0.05, and F1 those that
become labels, over 0.25.
"""

import argparse
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cpu.inputs import COCO, CROWD, MODELS
from benchmarks.gpu.tables import Row, print_table
from yolo_edge import Detector
from yolo_edge.datasets import Sample, load_dataset
from yolo_edge.evaluation.scores import Comparison
from yolo_edge.labelling import Labeller, collect
from yolo_edge.labelling.neighbours import collected_frames, neighbours_of
from yolo_edge.runtime.backend import Pending
from yolo_edge.support.thresholds import DEFAULT_CONF

FPS = 30
VIEWS = {
    "The model alone": (),
    "Mirror": ("mirror",),
    "Tiles": ("tiles",),
    "Neighbours": ("neighbours",),
    "All": ("mirror", "tiles", "neighbours"),
}


class Truth(NamedTuple):
    samples: Sequence[Sample]
    names: Sequence[str]
    neighbours: Mapping[Path, Sequence[Path]]


class RememberingDetector(Detector):
    """Runs each view once, however many rows of the table use it."""

    def __init__(self, model: Path) -> None:
        super().__init__(model)
        self._found: dict[tuple[int, str], Any] = {}

    def __call__(self, image: Any, *, conf: float | None = None) -> Any:
        return self.start([image], conf=conf)()[0]

    def start(self, images: Sequence[Any], **options: Any) -> Pending:
        key = (zlib.crc32(np.ascontiguousarray(images[0])), str(options))
        if key not in self._found:
            self._found[key] = super().start(images, **options)()
        return lambda: self._found[key]


def video_truth(folder: Path) -> Truth:
    rows = np.loadtxt(CROWD.with_suffix(".gt.txt"), delimiter=",")
    samples = []
    for frame in collect(None, CROWD, folder, gap=0.4).frames:
        own = rows[rows[:, 0] == 1 + round(frame.moment * FPS)]
        corners = np.hstack([own[:, 2:4], own[:, 2:4] + own[:, 4:6]])
        boxes = corners.clip(0, [frame.width, frame.height] * 2).astype(np.float32)
        person, no = np.zeros(len(own), np.int32), np.zeros(len(own), bool)
        image = folder / "images" / frame.image
        samples.append(Sample(image, frame.width, frame.height, boxes, person, no, no))
    images = [sample.image for sample in samples]
    return Truth(samples, ["person"], neighbours_of(images, collected_frames(images), False))


def rows_for(detector: Detector, truth: Truth) -> Iterator[Row]:
    for name, views in VIEWS.items():
        if views == ("neighbours",) and not truth.neighbours:
            continue
        labeller = Labeller(detector, 0.05, "mirror" in views, "tiles" in views)
        neighbours = truth.neighbours if "neighbours" in views else {}
        found = [labeller(s.image, neighbours.get(s.image, ())) for s in truth.samples]
        comparison = Comparison(found, truth.samples, detector.names, truth.names)
        scores = comparison.scores()
        objects = comparison.scored_objects
        precision, recall = comparison.ranking.precision_and_recall(objects, DEFAULT_CONF)
        figures = {
            "AP": scores.ap,
            "AP50": scores.ap50,
            "Precision": precision,
            "Recall": recall,
            "F1": 2 * precision * recall / (precision + recall),
        }
        yield {"Views": name} | {key: f"{100 * share:.1f}" for key, share in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [MODELS / "yolo11n.onnx", MODELS / "yolox_nano.onnx"]
    parser.add_argument("models", nargs="*", type=Path, default=usual)
    models = parser.parse_args().models
    coco = load_dataset(COCO)
    with TemporaryDirectory() as folder:
        truths = {
            "video": video_truth(Path(folder)),
            "photographs": Truth(coco.split("val"), coco.names, {}),
        }
        for model in models:
            with RememberingDetector(model) as detector:
                for name, truth in truths.items():
                    title = f"{model.name}, {name}, {len(truth.samples)} images"
                    print_table(title, rows_for(detector, truth))


if __name__ == "__main__":
    main()
