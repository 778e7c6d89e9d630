"""What to change when a run ends with a model that is of no use."""

from collections.abc import Sequence

import numpy as np

from yolo_edge.datasets import Sample
from yolo_edge.model.description import Description
from yolo_edge.train.anchors import box_sizes
from yolo_edge.train.settings import RunState

USEFUL_AP50 = 0.1
_ENOUGH_STEPS = 1000
_ENOUGH_BOXES_A_CLASS = 50
_LEAST_SIDE = 12  # pixels of the input


def remedies(state: RunState, samples: Sequence[Sample], description: Description) -> list[str]:
    """Sentences for the causes that the run and its training images show."""
    settings, spec = state.settings, description.input
    sizes = box_sizes(samples, (spec.width, spec.height), spec.warp)
    advice = []
    if state.step < _ENOUGH_STEPS:
        option = "--minutes" if settings.minutes else "--epochs"
        advice.append(f"It took only {state.step} steps. Raise {option} to get {_ENOUGH_STEPS:,}.")
    if (side := np.median(np.sqrt(sizes.prod(1)))) < _LEAST_SIDE:
        advice.append(
            f"At {spec.width}x{spec.height}, half of the objects are under {side:.0f} pixels "
            "across. Raise --size, or cut the images into smaller ones."
        )
    if len(sizes) < _ENOUGH_BOXES_A_CLASS * len(description.names):
        advice.append(
            f"It saw only {len(sizes)} boxes in {len(samples)} images. Label at least "
            f"{_ENOUGH_BOXES_A_CLASS} of each class."
        )
    if settings.learning_rate:
        advice.append(f"--lr {settings.learning_rate:g} may not suit it. Try the default.")
    if not settings.weights:
        advice.append("It started from scratch. --weights yolox-nano needs fewer images and steps.")
    advice.append(
        f"See whether the boxes lie on their objects: yolo-edge data show {settings.data}"
    )
    return advice
