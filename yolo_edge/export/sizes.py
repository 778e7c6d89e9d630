"""The input size that fits the user's footage."""

import math
from collections import Counter
from collections.abc import Callable

from msgspec import structs

from yolo_edge.calibration.pictures import Picture
from yolo_edge.model.codings import CODINGS
from yolo_edge.model.description import Description
from yolo_edge.model.placement import Placement
from yolo_edge.model.resizing import fitted_size
from yolo_edge.support.values import Size

# Under these, the images are not one camera's, or the gain is too small to matter.
_LEAST_SHARE_OF_IMAGES = 0.8
_LEAST_SAVING = 0.15


def expected_frame_size(description: Description, pictures: list[Picture]) -> Size | None:
    """The size of the pictures' frames, where most share a shape that needs a smaller input.

    None for a model that is not fitted to its frames: a stretched one, or one with a --size. None
    for a warped one too, since an engine of another size would lack the warp.
    """
    return _usual_frame(description, pictures, lambda frame: fitted_size(description, [frame]))


def suggest_size(description: Description, pictures: list[Picture]) -> Size | None:
    """For a stretched model, the least input that holds most pictures as a letterbox would."""
    spec, stride = description.input, description.largest_stride
    if spec.resize == "letterbox" or spec.fixed:
        return None

    def input_for(frame: Size) -> Size:
        place = Placement.fit(*frame, structs.replace(spec, resize="letterbox"))
        return math.ceil(place.width / stride) * stride, math.ceil(place.height / stride) * stride

    frame = _usual_frame(description, pictures, input_for)
    return input_for(frame) if frame else None


def _usual_frame(
    description: Description, pictures: list[Picture], input_for: Callable[[Size], Size]
) -> Size | None:
    """A frame size that stands for most pictures, if they need one input and it saves work."""
    if not pictures or description.input.warp or not CODINGS[description.box_coding].on_grid:
        return None
    frames = [picture.source_size for picture in pictures]
    ((size, count),) = Counter(map(input_for, frames)).most_common(1)
    saving = 1 - math.prod(size) / (description.input.width * description.input.height)
    if count < _LEAST_SHARE_OF_IMAGES * len(frames) or saving < _LEAST_SAVING:
        return None
    ((usual, _),) = Counter(frame for frame in frames if input_for(frame) == size).most_common(1)
    return usual
