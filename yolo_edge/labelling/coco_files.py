"""Writing COCO labels. Whatever a person or a tool has added to the file is kept as it is."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from yolo_edge.datasets.model_labels import ImageLabels
from yolo_edge.labelling.label_files import LabelFiles, digest_of
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.files import read_text, write_atomically
from yolo_edge.support.limits import MAX_JSON_BYTES

_INFO = {"description": "Model-labelled by yolo-edge. model-labels.json tells which labels."}


class _Image(msgspec.Struct):
    id: int
    file_name: str


class _Annotation(msgspec.Struct):
    id: int
    image_id: int


class _Category(msgspec.Struct):
    id: int
    name: str


class _Needed(msgspec.Struct):
    """What must be there for labels to be added."""

    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


class CocoFiles(LabelFiles):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        # CVAT finds the file by this name, and exports its own under it.
        self._path = folder / "annotations" / "instances_default.json"
        self._content = content = self._read()
        self._class_ids = {category["name"]: category["id"] for category in content["categories"]}
        self.names = list(self._class_ids)
        self._images = {PurePosixPath(i["file_name"]).name: i for i in content["images"]}
        if len(self._images) < len(content["images"]):
            raise YoloEdgeError(f"{self._path} lists two images of one name. Remove one.")
        self._annotations: dict[int, list[dict[str, Any]]] = defaultdict(list)
        for annotation in content["annotations"]:
            self._annotations[annotation["image_id"]].append(annotation)
        taken = chain((image["id"] for image in content["images"]), self._annotations)
        self._new_image_ids = count(1 + max(taken, default=0))
        self._new_ids = count(1 + max((each["id"] for each in content["annotations"]), default=0))

    @property
    def exist(self) -> bool:
        return self._path.exists()

    def is_own(self, file: Path) -> bool:
        return False  # Without our record, a file of that name is someone's finished set.

    def add_classes(self, names: Iterable[str]) -> None:
        super().add_classes(names)
        categories = self._content["categories"]
        # From 1, since CVAT takes category 0 for no class.
        new_ids = count(1 + max((category["id"] for category in categories), default=0))
        for name in self.names:
            if name not in self._class_ids:
                self._class_ids[name] = next(new_ids)
                categories.append({"id": self._class_ids[name], "name": name, "supercategory": ""})

    def digest(self, image: str) -> str | None:
        if image not in self._images:
            return None
        unnumbered = [
            annotation | {"id": 0, "image_id": 0}
            for annotation in self._annotations[self._images[image]["id"]]
        ]
        return digest_of(json.dumps(unnumbered, sort_keys=True).encode())

    def put(self, image: str, labels: ImageLabels) -> str:
        if image not in self._images:
            self._images[image] = {"id": next(self._new_image_ids), "file_name": image}
        entry = self._images[image]
        entry.update(width=labels.width, height=labels.height)
        self._annotations[entry["id"]] = [
            {
                "id": next(self._new_ids),
                "image_id": entry["id"],
                "category_id": self._class_ids[name],
                "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
                "area": round((x2 - x1) * (y2 - y1), 2),
                "segmentation": [],
                "iscrowd": 0,
            }
            for name, x1, y1, x2, y2, _ in labels.boxes
        ]
        return str(self.digest(image))

    def save(self, order: Sequence[str]) -> None:
        listed = [name for name in dict.fromkeys([*order, *self._images]) if name in self._images]
        images = [self._images[name] for name in listed]
        if not self.exist:  # Label Studio orders its tasks by these numbers.
            self._renumber(images)
        annotations = list(chain.from_iterable(self._annotations.values()))
        content = self._content | {"images": images, "annotations": annotations}
        self._path.parent.mkdir(exist_ok=True)
        write_atomically(self._path, json.dumps(content).encode())

    def _renumber(self, images: list[dict[str, Any]]) -> None:
        for number, image in enumerate(images, 1):
            for annotation in self._annotations[image["id"]]:
                annotation["image_id"] = number
            image["id"] = number

    def _read(self) -> dict[str, Any]:
        if not self.exist:
            empty: dict[str, Any] = {"categories": [], "images": [], "annotations": []}
            return {"info": _INFO, "licenses": [], **empty}
        try:
            content: dict[str, Any] = msgspec.json.decode(read_text(self._path, MAX_JSON_BYTES))
            msgspec.convert(content, _Needed)
        except (msgspec.DecodeError, RecursionError) as error:
            raise YoloEdgeError(f"{self._path} is not valid COCO JSON: {error}.") from None
        return content
