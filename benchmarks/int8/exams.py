"""The models that are measured, and their true loss of AP against labels."""

import random
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnxsim

from tests.rigs.environment import DATA
from tests.rigs.foreign import dequantised
from yolo_edge.calibration.holdout import COPIES, Labels
from yolo_edge.calibration.inference import detect_in_views
from yolo_edge.calibration.pictures import Picture, gather
from yolo_edge.calibration.resampling import losses, resampled_ap
from yolo_edge.calibration.views import View
from yolo_edge.datasets import load_dataset
from yolo_edge.loading.models import load_model
from yolo_edge.loading.options import ModelOptions
from yolo_edge.model.resizing import fitted, resized
from yolo_edge.support.cache import cache_folder

DARKNET = ("yolo-fastest-1.1", "yolo-fastest-1.1-xl", "MobileNetV2-YOLOv3-Nano-voc")
FOREIGN = ("yolox_nano", "yolov5n", "yolo11n", "yolo26n")
SAMPLE_SIZE = 128
SMALL_SAMPLE_SIZE = 64
LEAST_SCORE = 0.01


def float_model(name):
    """One of DARKNET or FOREIGN, or the checkpoint at this path."""
    if name in FOREIGN:
        path = DATA / f"models/{name}.onnx"
        if not path.exists():
            path = dequantised(path.with_stem(f"{name}_int8"), cache_folder("float") / path.name)
        return load_model(path, ModelOptions(names=DATA / "models/coco.names")).onnx
    path = DATA / f"models/{name}.weights" if name in DARKNET else Path(name)
    model = load_model(path, ModelOptions()).onnx
    return replace(model, proto=onnxsim.simplify(model.proto)[0])


@dataclass(frozen=True)
class Case:
    """Images to calibrate on, and labelled sets that share none of them."""

    images: list[Path]
    labelled: list[Labels]

    def pictures(self, model):
        return gather(self.images, model.description.input)


def everyday_case(other=False):
    """Calibrates on COCO train2017 or, with `other`, on VOC. The remaining two sets are scored."""
    coco = load_dataset(DATA / "coco")
    voc = load_dataset(DATA / "voc100/coco_format_v1/instances_default.json")
    train, val = (Labels(list(coco.split(split)), coco.names) for split in ("train", "val"))
    all_of_voc = Labels(list(voc.split("all")), voc.names)
    if other:
        return Case([sample.image for sample in all_of_voc.samples], [val, train])
    return Case(_drawn(train.samples, SAMPLE_SIZE, seed=0), [val, all_of_voc])


def own_case(folder, other=False):
    """Calibrates on a data set's train split or, with `other`, on a smaller sample of it."""
    dataset = load_dataset(folder)
    splits = [split for split in ("val", "test") if split in dataset.splits]
    scored = [sample for split in splits for sample in dataset.split(split)]
    size = SMALL_SAMPLE_SIZE if other else SAMPLE_SIZE
    return Case(_drawn(dataset.split("train"), size, int(other)), [Labels(scored, dataset.names)])


def _drawn(samples, count, seed):
    return [sample.image for sample in random.Random(seed).sample(list(samples), count)]


class Exam:
    """Labelled sets, and the float model's AP on each in four views of every image."""

    def __init__(self, model, labelled):
        spec = model.description.input
        sets = [[Picture.read(s.image, spec) for s in labels.samples] for labels in labelled]
        model = fitted(model, {picture.source_size for pictures in sets for picture in pictures})
        self._spec, self._labelled = model.description.input, labelled
        self._sets = [[picture.within(self._spec) for picture in pictures] for pictures in sets]
        self._float_aps = self.aps(model)

    def aps(self, model):
        """For each set, as `resampled_ap` gives it."""
        model = resized(model, (self._spec.width, self._spec.height))
        description, views = model.description, (View(), *COPIES)
        results = []
        for pictures, labels in zip(self._sets, self._labelled, strict=True):
            found = detect_in_views(model.proto, description, pictures, views, LEAST_SCORE)
            results.append(resampled_ap(found, labels.samples, description.names, labels.names))
        return results

    def loss(self, model):
        """The per cent of the AP lost and its 90% interval. Each set counts by its images."""
        by_set = list(map(losses, self._float_aps, self.aps(model)))
        loss, *resampled = np.average(by_set, 0, [len(pictures) for pictures in self._sets])
        return float(loss), np.percentile(resampled, (5, 95)).tolist()
