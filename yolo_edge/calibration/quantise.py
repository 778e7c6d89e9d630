"""Quantises a float model to INT8: calibration, layer sensitivity, then the accuracy guard."""

from dataclasses import dataclass, field, replace
from functools import partial

import onnx
from msgspec import structs

from yolo_edge.calibration.agreement import CLEAR_SCORE, FEWEST_OBJECTS, clear_objects
from yolo_edge.calibration.calibrate import Methods, calibrate
from yolo_edge.calibration.guard import DEFAULT_MAX_DROP, Trial, guard
from yolo_edge.calibration.holdout import HoldOut, Labels
from yolo_edge.calibration.inference import detect
from yolo_edge.calibration.lessons import LESSONS, Tuner, can_be_tuned, lessons
from yolo_edge.calibration.network import FloatNetwork
from yolo_edge.calibration.overflow import overflowing_nodes
from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.placement import Placer
from yolo_edge.calibration.rules import violations
from yolo_edge.calibration.scores import ScoreRestorer
from yolo_edge.calibration.sensitivity import measure_sensitivity
from yolo_edge.datasets.dataset import spread
from yolo_edge.engines.dla import fallback_nodes
from yolo_edge.model.onnx_model import OnnxModel
from yolo_edge.model.resizing import fitted, resized
from yolo_edge.support.errors import YoloEdgeError

FEWEST_PICTURES = 16
_HELD_OUT_EVERY = 3
_MOST_LABELLED = 500
_MOST_TO_RESTORE_ON = 64


@dataclass(frozen=True)
class Int8Options:
    """With `labels`, the guard also scores against them, and every picture goes to calibration.

    With `tuner`, a graph that narrowly fails is fine-tuned before more layers leave INT8.
    """

    max_drop: float | None = None
    labels: Labels | None = None
    methods: Methods = field(default_factory=Methods)
    tuner: Tuner | None = None


@dataclass(frozen=True)
class Quantised:
    """An INT8 model, and what was measured on the way. The last of the `trials` is its own."""

    model: OnnxModel
    network: FloatNetwork
    sensitivity: dict[str, float]
    trials: list[Trial]
    holdout: HoldOut
    max_drop: float
    calibration_images: int

    @property
    def loss_range(self) -> tuple[float, float]:
        """The least and the most of the AP that the model may lose, in per cent."""
        return self.trials[-1].accuracy.loss_range

    @property
    def held_out_images(self) -> int:
        """How many images the range rests on."""
        return len(self.holdout.pictures)


def enough_to_quantise(model: OnnxModel, pictures: list[Picture]) -> bool:
    """Whether there are enough pictures, and objects in them, to quantise with no labels."""
    if len(pictures) < FEWEST_PICTURES:
        return False
    found = detect(model.proto, model.description, pictures[::_HELD_OUT_EVERY], CLEAR_SCORE)
    return clear_objects(found) >= FEWEST_OBJECTS


def quantise(model: OnnxModel, pictures: list[Picture], options: Int8Options) -> Quantised:
    if len(pictures) < FEWEST_PICTURES:
        raise YoloEdgeError(
            f"INT8 needs at least {FEWEST_PICTURES} different images to calibrate on and check "
            f"with, but got {len(pictures)}. A hundred or more, with objects in them, are best. "
            "Without --int8 you get FP16, which needs none."
        )
    full_input = model.description.input
    model, pictures, holdout = _fitted_sets(model, pictures, options.labels)
    dla = model.build.dla_core is not None
    off_dla = fallback_nodes(model) if dla else None
    placer = Placer(FloatNetwork.read(model.proto), off_dla)
    if not placer.eligible:
        raise YoloEdgeError("No convolution of this model can run in INT8. Export with --fp16.")
    max_drop = DEFAULT_MAX_DROP if options.max_drop is None else options.max_drop

    calibrated = calibrate(placer, pictures, options.methods)
    network = calibrated.placer.network
    sensitivity = measure_sensitivity(calibrated, model.description, pictures)
    restorer = ScoreRestorer(model.proto, model.description, spread(pictures, _MOST_TO_RESTORE_ON))

    def write(int8_convs: list[str], tuner: Tuner | None = None) -> onnx.ModelProto:
        proto = calibrated.to_proto(int8_convs)
        if tuner:
            int8 = replace(model, proto=proto)
            proto = tuner(int8, lessons(model, pictures), LESSONS, calibrated.step_groups).proto
        if options.methods.restore_scores:
            restorer.restore(proto)
        return proto

    cautious = max_drop <= DEFAULT_MAX_DROP
    tunes = options.tuner and can_be_tuned(model, network)
    write_tuned = partial(write, tuner=options.tuner) if tunes else None
    proto, trials = guard(
        calibrated.placer, write, sensitivity, holdout, max_drop, cautious, write_tuned
    )
    if broken := violations(proto, dla):
        raise YoloEdgeError(
            f"This graph's Q/DQ nodes do not follow TensorRT's rules ({'; '.join(broken[:5])}). "
            "That is a fault in yolo-edge: please report it, and export with --fp16 meanwhile."
        )
    # Equalising has changed the values that the FP16 layers will hold.
    fp32_nodes = overflowing_nodes(network, pictures)
    if model.description.has_queries:  # Its norms and positions need FP32 at any range.
        fp32_nodes = tuple(dict.fromkeys((*model.build.fp32_nodes, *fp32_nodes)))
    build = structs.replace(model.build, precision="int8", fp32_nodes=fp32_nodes)
    # The scales hold at any size, so the export keeps its full one.
    result = resized(
        replace(model, proto=proto, build=build), (full_input.width, full_input.height)
    )
    return Quantised(result, network, sensitivity, trials, holdout, max_drop, len(pictures))


def _fitted_sets(
    model: OnnxModel, pictures: list[Picture], labels: Labels | None
) -> tuple[OnnxModel, list[Picture], HoldOut]:
    """The calibration set and the hold-out set, which share no image, and the model for them.

    All three are at the smallest input that holds every picture, as they would be in use. A
    warped model keeps its own, which is the only one that has the warp.
    """
    if labels is None:
        held_out = pictures[::_HELD_OUT_EVERY]
    else:
        labels = replace(labels, samples=spread(labels.samples, _MOST_LABELLED))
        held_out = [Picture.read(s.image, model.description.input) for s in labels.samples]
    taken = {hash(picture.content.tobytes()) for picture in held_out}
    pictures = [picture for picture in pictures if hash(picture.content.tobytes()) not in taken]
    if labels and len(pictures) < FEWEST_PICTURES:
        raise YoloEdgeError(
            f"Only {len(pictures)} of the calibration images are not also scored by --data. "
            "Pass others to --calib, or leave it out to calibrate on the set's train split."
        )
    if not model.description.input.warp:
        model = fitted(model, {picture.source_size for picture in (*pictures, *held_out)})
    spec = model.description.input
    pictures = [picture.within(spec) for picture in pictures]
    held_out = [picture.within(spec) for picture in held_out]
    return model, pictures, HoldOut(model.proto, model.description, held_out, labels)
