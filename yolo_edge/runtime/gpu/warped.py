"""A warped model on a GPU, where frames of other shapes need an input of their own."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from yolo_edge.detections import Detections
from yolo_edge.images.frames import Frame
from yolo_edge.model.description import Warp
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.resizing import fitted, for_engine
from yolo_edge.runtime.backend import Backend, Pending
from yolo_edge.runtime.gpu.fitting import FittedBackend

log = logging.getLogger(__name__)

# Any two of these shapes need a square input between them, and a warp suits at most one.
_EVERY_SHAPE = ((1, 1), (1, 2), (2, 1))


def open_for_frames(model: OnnxModel, open_sized: Callable[[OnnxModel], Backend]) -> Backend:
    """A backend that gives each frame a large enough input, as the CPU does.

    `open_sized` opens one for a model at that model's own input size. For a warped model,
    `build.frame_size` stands for the expected frames that its warp does not suit.
    """
    warp = model.description.input.warp
    if warp is None:
        return FittedBackend.around(model, open_sized)
    own = for_engine(replace(model, build=structs.replace(model.build, frame_size=None)))
    plain = fitted(model, [shape for shape in _EVERY_SHAPE if not warp.suits(*shape)])
    if plain.description.input.warp:
        return open_sized(own)  # It has only its own size, into which all frames go.
    open_plain = partial(FittedBackend.around, plain, open_sized)
    backend = WarpedBackend(warp, open_sized(own), open_plain)
    if model.build.frame_size:
        try:
            backend.plain()
        except BaseException:
            backend.close()
            raise
    return backend


class WarpedBackend:
    """Runs the frames that the warp suits on one network, and any others on a second.

    A warped input is often very flat, so a letterbox in it would lose a frame's small objects.
    """

    def __init__(self, warp: Warp, warped: Backend, open_plain: Callable[[], Backend]) -> None:
        self.name, self.precision, self.max_batch = warped.name, warped.precision, warped.max_batch
        self._warp, self._warped, self._open_plain = warp, warped, open_plain
        self._plain: Backend | None = None

    def plain(self) -> Backend:
        """The backend for frames of other shapes, which is opened when it is first needed."""
        if self._plain is None:
            log.info("Frames that the model's warp does not suit get a network of their own.")
            self._plain = self._open_plain()
        return self._plain

    def detect(self, frames: Sequence[Frame], conf: float | None = None) -> list[Detections]:
        return self.start(frames, conf)()

    def start(self, frames: Sequence[Frame], conf: float | None = None) -> Pending:
        backends = self._backends_for(frames)
        started = {each: each.start(part, conf) for each, part in _parts(backends, frames).items()}
        if len(started) == 1:
            return started[backends[0]]  # It keeps its forecast.

        def in_order() -> list[Detections]:
            found = {backend: iter(pending()) for backend, pending in started.items()}
            return [next(found[backend]) for backend in backends]

        return in_order

    def stage_seconds(self, frames: Sequence[Frame]) -> dict[str, float]:
        seconds: Counter[str] = Counter()
        for backend, part in _parts(self._backends_for(frames), frames).items():
            seconds.update(backend.stage_seconds(part))
        return dict(seconds)

    def close(self) -> None:
        try:
            self._warped.close()
        finally:
            if self._plain:
                self._plain.close()

    def _backends_for(self, frames: Sequence[Frame]) -> list[Backend]:
        suits = (self._warp.suits(frame.width, frame.height) for frame in frames)
        return [self._warped if suited else self.plain() for suited in suits]


def _parts(backends: list[Backend], frames: Sequence[Frame]) -> dict[Backend, list[Frame]]:
    parts: dict[Backend, list[Frame]] = {}
    for backend, frame in zip(backends, frames, strict=True):
        parts.setdefault(backend, []).append(frame)
    return parts
