"""Checking that a new engine computes what its model does, at batch 1 and at its full batch.

It needs no photographs, so it also guards the engines that are built when a run starts.
"""

import logging
from itertools import cycle, islice
from pathlib import Path
from typing import NoReturn, TypeAlias

import numpy as np

from yolo_edge.engines.engine import discard_engine
from yolo_edge.engines.fallback import without_int8
from yolo_edge.engines.record import mark_verified, notes_on
from yolo_edge.model.codings import CODINGS
from yolo_edge.model.description import InputSpec
from yolo_edge.model.onnx_model import INPUT_NAME, OnnxModel
from yolo_edge.runtime.gpu import loaded_engines
from yolo_edge.runtime.reference import cpu_session
from yolo_edge.support.arrays import Floats
from yolo_edge.support.errors import YoloEdgeError

log = logging.getLogger(__name__)

# One picture's heads, by name, in the pieces that are judged apart.
Parts: TypeAlias = dict[str, Floats]

# A larger batch repeats them. The number is prime, so that no power of two maps one onto itself.
_MOST_PICTURES = 5
_PATCHES = 60
# A head may be off by the largest of: this share of what another picture would change in it,
_SHARE_OF_ANOTHER_PICTURE = 0.5
# this multiple of what noise of one grey level changes, which in INT8 is all of its rounding,
_TIMES_FAINT_NOISE = 6.0
# and this share of its own size, for FP16's rounding in a network that hardly heeds its input.
_SHARE_OF_ITSELF = 0.005
# In INT8 that limit can exceed what another picture changes. So a head is also wrong if it is
# this many times nearer to another picture's head than to its own.
_TIMES_NEARER = 2.0


class WrongEngineError(YoloEdgeError):
    """The engine's results are not its model's."""


def batches_to_check(model: OnnxModel) -> list[int]:
    """One frame and a full batch, which TensorRT runs with different kernels."""
    return sorted({1, model.build.max_batch})


def verify_once(model: OnnxModel, engine: Path) -> None:
    """Raises WrongEngineError, and deletes the engine, if its heads are far from the model's.

    The model must be at the engine's size. An engine that has passed before is not run again.
    """
    notes = notes_on(engine)
    if notes.verified:
        return
    with loaded_engines((model, engine)) as (_, [network]):
        log.info("Checking the new engine against the model.")
        expected = ExpectedHeads(without_int8(model, notes.fp16_fallback))
        for size in batches_to_check(model):
            chosen = list(islice(cycle(range(len(expected.pictures))), size))
            heads = network.compute(expected.pictures[chosen])
            for place, picture in enumerate(chosen):
                found = {name: values[place] for name, values in heads.items()}
                if name := expected.wrong_head(picture, found):
                    where = f"picture {place + 1} in a batch of {size}"
                    reject(model, engine, f"its output {name} is wrong for {where}", size)
    mark_verified(engine)


def reject(model: OnnxModel, engine: Path, fault: str, batch: int) -> NoReturn:
    """Deletes an engine that is wrong at this batch size, and says what to try instead."""
    discard_engine(engine)
    precision = model.build.precision
    remedies = ["pass --batch 1"] if batch > 1 else []
    if precision != "fp32":
        remedies.append(f"export with --{'fp16' if precision == 'int8' else 'fp32'}")
    raise WrongEngineError(
        f"TensorRT's {precision.upper()} engine does not compute what the ONNX model does: "
        f"{fault}. You can {', or '.join([*remedies, 'try another version of TensorRT'])}."
    )


class ExpectedHeads:
    """The model's heads for some made-up pictures, and how far a sound engine may be from them."""

    def __init__(self, model: OnnxModel) -> None:
        description, random = model.description, np.random.default_rng(0)
        spec = description.input
        count = min(max(model.build.max_batch, 2), _MOST_PICTURES)
        self.pictures = np.stack([_patchwork(spec, random) for _ in range(count)])
        self._on_grid = CODINGS[description.box_coding].on_grid
        self._names = [head.output for head in description.heads]
        session = cpu_session(model.proto)

        def parts_of(picture: Floats) -> Parts:
            heads = session.run(self._names, {INPUT_NAME: picture[None].astype(np.float32)})
            return self._parts({n: head[0] for n, head in zip(self._names, heads, strict=True)})

        self._exact = [parts_of(picture) for picture in self.pictures]
        shaken = [
            parts_of(picture + spec.scale * random.uniform(-1, 1, picture.shape))
            for picture in self.pictures
        ]
        self._limits = {
            name: _limit([parts[name] for parts in self._exact], [parts[name] for parts in shaken])
            for name in shaken[0]
        }

    def wrong_head(self, picture: int, found: dict[str, Floats]) -> str | None:
        """The name of the first head that is too far off, or that holds a NaN."""
        for name, values in self._parts(found).items():
            distances = [_rms(values - parts[name]) for parts in self._exact]
            error = distances[picture]
            if not (error <= self._limits[name] and error <= _TIMES_NEARER * min(distances)):
                return name
        return None

    def _parts(self, heads: dict[str, Floats]) -> Parts:
        parts = {}
        for name in self._names:
            channels = heads[name].reshape(len(heads[name]), -1).astype(np.float32)
            if self._on_grid:
                parts[name] = channels
                continue
            # Boxes that lie on no grid may be ranked, and then the least rounding reorders them.
            channels.sort()
            # They may also be in pixels, beside which wrong scores would not show.
            parts[f"{name} (boxes)"], parts[f"{name} (scores)"] = channels[:4], channels[4:]
        return parts


def _limit(exact: list[Floats], shaken: list[Floats]) -> float:
    """The error that one head may have, from its values for each picture."""
    noise = max(_rms(after - before) for before, after in zip(exact, shaken, strict=True))
    return max(
        _SHARE_OF_ANOTHER_PICTURE * _rms(exact[1] - exact[0]),
        _TIMES_FAINT_NOISE * noise,
        _SHARE_OF_ITSELF * _rms(exact[0]),
    )


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))


def _patchwork(spec: InputSpec, random: np.random.Generator) -> Floats:
    """Ever smaller rectangles in muted colours, which keep activations in a photograph's range."""
    picture = np.full((3, spec.height, spec.width), random.uniform(60, 190), np.float32)
    for share in np.geomspace(0.7, 0.05, _PATCHES):
        top, left = random.integers(spec.height), random.integers(spec.width)
        rows, columns = np.ceil(share * random.uniform(0.5, 1, 2) * picture.shape[1:]).astype(int)
        colour = random.uniform(50, 200) + random.uniform(-35, 35, (3, 1, 1))
        picture[:, top : top + rows, left : left + columns] = colour
    grain = random.normal(0, 3, picture.shape)
    return ((picture + grain).round() * spec.scale).astype(np.float32)
