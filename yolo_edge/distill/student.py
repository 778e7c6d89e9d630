"""The weights that a student starts from."""

from dataclasses import dataclass
from pathlib import Path

from yolo_edge.darknet.cfg import parse_cfg
from yolo_edge.darknet.model import DarknetModel
from yolo_edge.darknet.onnx_writer import write_onnx
from yolo_edge.distill.lessons import Lessons
from yolo_edge.loading.checkpoint import BEST_FILE, Model
from yolo_edge.loading.models import find_model
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.support.errors import YoloEdgeError
from yolo_edge.support.values import Size
from yolo_edge.train.graph_start import require_trainable, same_classes
from yolo_edge.train.runs import DEFAULT_WEIGHTS
from yolo_edge.train.settings import Settings
from yolo_edge.train.starting import is_whole_detector, starting_detector
from yolo_edge.train.transfer import read_source


@dataclass(frozen=True)
class Start:
    """The weights that a student starts from, and their file."""

    path: Path
    model: Model

    @classmethod
    def read(cls, weights: Path | None, size: Size | None) -> "Start":
        """Refuses weights that cannot be trained, or not at the `size` that the user chose."""
        try:
            path = find_model(weights or Path(DEFAULT_WEIGHTS), (BEST_FILE,))
        except YoloEdgeError as error:
            if weights:
                raise
            raise YoloEdgeError(f"{error} Or name the student's start with --weights.") from error
        model = read_source(path, None, size)
        if isinstance(model, OnnxModel):
            require_trainable(model, path)
        elif size:
            parse_cfg(model.cfg, model.origin, size)
        return cls(path, model)

    def known(self, names: tuple[str, ...]) -> set[str]:
        """Those of the classes that these weights can already find."""
        own = self.model.description.names if is_whole_detector(self.model) else ()
        matches = zip(names, same_classes(names, own), strict=True)
        return {name for name, index in matches if index >= 0}

    def is_experienced(self, lessons: Lessons) -> bool:
        """Whether these weights know every class that the lessons teach."""
        known = self.known(lessons.dataset.names)
        return all(name in known for name, count in lessons.boxes("train").items() if count)

    def settings(self, lessons: Lessons, size: Size | None) -> Settings:
        data, whole = str(lessons.dataset.path.absolute()), is_whole_detector(self.model)
        # The first layers meet smaller objects than they were trained on, so they learn too.
        freeze = 0 if self.is_experienced(lessons) else None
        return Settings(
            "train", data, weights=str(self.path), size=size, freeze=freeze, fine_tuning=whole
        )

    def student(self, lessons: Lessons, size: Size | None) -> Model:
        """The untrained student, with the lessons' classes. `size` is as for `read`."""
        return starting_detector(self.settings(lessons, size), lessons.dataset, self.model)


def runnable(model: Model) -> OnnxModel:
    return write_onnx(model) if isinstance(model, DarknetModel) else model
