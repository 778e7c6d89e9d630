"""From a camera to a data set: collecting the frames worth labelling, and labelling by a model."""

from typing import TYPE_CHECKING

from yolo_edge.support.lazy import lazy_names

if TYPE_CHECKING:
    from yolo_edge.labelling.collecting import Collected, collect
    from yolo_edge.labelling.labeller import Labeller
    from yolo_edge.labelling.pipeline import LabelledImage, Labelling, label

__all__ = ["Collected", "LabelledImage", "Labeller", "Labelling", "collect", "label"]

_HOMES = {
    "Collected": "collecting",
    "collect": "collecting",
    "Labeller": "labeller",
    "LabelledImage": "pipeline",
    "Labelling": "pipeline",
    "label": "pipeline",
}
__getattr__ = lazy_names(__name__, _HOMES)
