"""The inputs. `python -m benchmarks.scale.inputs KIND COUNT` prints the path of one."""

import json
import re
import shutil
import sys
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from msgspec import structs

from benchmarks.cpu.inputs import (
    COCO,
    FASTEST,
    MODELS,
    clip,
    head_layers,
    made_once,
    random_weights,
    save_darknet,
)
from tests.rigs.environment import DATA
from yolo_edge.darknet.model import DarknetModel
from yolo_edge.darknet.weights import Weights
from yolo_edge.images.files import images_under
from yolo_edge.loading.darknet_files import load_darknet


def many_classes(count: int) -> Path:
    """Yolo-Fastest, with fainter copies of its classes added, so that its outputs stay real."""

    def make(folder: Path) -> None:
        model = load_darknet(FASTEST)
        names, old = model.description.names, model.description.anchor_channels
        copied = np.r_[:5, 5 + np.arange(count) % len(names)]
        tensors = dict(model.weights.tensors)
        for index in head_layers(model):
            anchors = len(tensors[f"{index}.bias"]) // old
            rows = (np.arange(anchors)[:, None] * old + copied).ravel()
            fainter = np.tile(np.arange(len(copied)) >= old, anchors) * np.float32(5)
            tensors[f"{index}.kernel"] = tensors[f"{index}.kernel"][rows]
            tensors[f"{index}.bias"] = tensors[f"{index}.bias"][rows] - fainter
        cfg = re.sub(rf"filters *= *{anchors * old}\b", f"filters={len(rows)}", model.cfg)
        cfg = re.sub(r"classes *= *\d+", f"classes={count}", cfg)
        added = tuple(f"class{number}" for number in range(len(names), count))
        description = structs.replace(model.description, names=names + added)
        save_darknet(DarknetModel(cfg, Weights(tensors), description), folder)

    return made_once(f"classes-{count}", make) / "model.weights"


def coco_set(count: int) -> Path:
    """COCO's validation images and labels, repeated under new names."""

    def make(folder: Path) -> None:
        labels = json.loads((COCO / "annotations/instances_val2017.json").read_text())
        boxes = defaultdict(list)
        for box in labels["annotations"]:
            boxes[box["image_id"]].append(box)
        (images := folder / "images").mkdir()
        originals, labels["images"], labels["annotations"] = labels["images"], [], []
        for number, image in enumerate(islice(cycle(originals), count)):
            target = images / f"{number}.jpg"
            if number < len(originals):
                shutil.copyfile(COCO / "val2017" / image["file_name"], target)
            else:
                target.hardlink_to(images / f"{number % len(originals)}.jpg")
            labels["images"].append(image | {"id": number, "file_name": target.name})
            for box in boxes[image["id"]]:
                identity = {"id": len(labels["annotations"]) + 1, "image_id": number}
                labels["annotations"].append(box | identity)
        (folder / "labels.json").write_text(json.dumps(labels))

    return made_once(f"coco-{count}", make) / "labels.json"


def class_folders(count: int) -> Path:
    """A classifier's tree, whose classes are the test sets."""

    def make(folder: Path) -> None:
        for name in ("bccd", "chess"):
            (folder / name).mkdir()
            for number, image in enumerate(images_under(DATA / name)[: max(8, count // 2)]):
                shutil.copyfile(image, folder / name / f"{number}{image.suffix}")

    return made_once(f"tree-{count}", make)


KINDS = {
    "fastest": lambda _: FASTEST,
    "yolov5n": lambda _: MODELS / "yolov5n.onnx",
    "yolo11n": lambda _: MODELS / "yolo11n.onnx",
    "yolov3": lambda _: random_weights("yolov3"),
    "detr": lambda _: MODELS.with_name("detr") / "deimv2_atto.onnx",
    "crowd": lambda _: min(MODELS.with_name("tracking").glob("MOT17-*.jsonl")),
    "classes1000": lambda _: many_classes(1000),
    "coco": coco_set,
    "images": lambda count: coco_set(count).with_name("images"),
    "calib": lambda _: COCO / "train2017",
    "tree": class_folders,
    "clip360": lambda count: clip(640, 360, count),
    "clip1080": lambda count: clip(1920, 1080, count),
    "clip4k": lambda count: clip(3840, 2160, count),
}

if __name__ == "__main__":
    print(KINDS[sys.argv[1]](int(sys.argv[2])))
