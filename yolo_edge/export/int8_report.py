"""What quantising a model to INT8 measured."""

from collections.abc import Iterator

import msgspec
import numpy as np

from yolo_edge.calibration.pictures import Picture
from yolo_edge.calibration.quantise import Quantised
from yolo_edge.calibration.variety import FEWEST_SCENES, count_scenes
from yolo_edge.detections import Detections
from yolo_edge.model.description import InputSpec
from yolo_edge.support.errors import some
from yolo_edge.support.values import Size

SCORE_BINS = np.linspace(0.1, 1, 19)


class LayerReport(msgspec.Struct):
    """One convolution, with its shares of the work and of the sensitivity, from 0 to 1.

    `sensitivity` is None for a layer that cannot run in INT8.
    """

    name: str
    kernel: tuple[int, ...]
    multiply_adds: float
    sensitivity: float | None = msgspec.field(name="harm")
    int8: bool


class TrialReport(msgspec.Struct):
    """`drop` and `loss_range` are in per cent of the AP, and `ap` is None without labels."""

    int8_share: float
    precision_changes: int
    drop: float
    ap: float | None
    score_ratio: float
    loss_range: tuple[float, float] | None = None


class Int8Report(msgspec.Struct):
    """What quantising measured, at the input size `size`.

    The last of the `trials` is the exported model. The `sure_` fields count scores over 0.5.
    `loss_range` is the least and the most of the AP that it may lose, in per cent, and `checked_on`
    names where the held-out images are from. `scenes` is how many the calibration images show.
    A report of version 0.2.0 has none of the fields that may be None, but `float_ap`.
    """

    calibration_images: int
    held_out_images: int
    max_drop: float
    float_ap: float | None
    trials: list[TrialReport]
    sure_float: int
    sure_int8: int
    sure_in_both: int
    score_bins: list[float]
    float_scores: list[int]
    int8_scores: list[int]
    layers: list[LayerReport]
    size: Size | None = None
    loss_range: tuple[float, float] | None = None
    checked_on: str | None = None
    scenes: int | None = None
    too_alike: bool | None = None
    # Of a warped model's held-out images, those that have the shape which the warp is for.
    warped_images: int | None = None

    @classmethod
    def of(cls, result: Quantised, pictures: list[Picture], checked_on: str) -> "Int8Report":
        scenes = count_scenes(pictures)
        final, network = result.trials[-1], result.network
        agreement, spec = final.accuracy.agreement, result.model.description.input
        warped = sum(picture.place.mesh is not None for picture in result.holdout.pictures)
        return cls(
            size=(spec.width, spec.height),
            loss_range=result.loss_range,
            checked_on=checked_on,
            scenes=scenes,
            too_alike=scenes < FEWEST_SCENES,
            warped_images=warped if spec.warp else None,
            calibration_images=result.calibration_images,
            held_out_images=result.held_out_images,
            max_drop=result.max_drop,
            float_ap=result.holdout.reference_ap,
            trials=[
                TrialReport(
                    trial.int8_share,
                    trial.precision_changes,
                    trial.accuracy.drop,
                    trial.accuracy.ap,
                    trial.accuracy.agreement.score_ratio,
                    trial.accuracy.loss_range,
                )
                for trial in result.trials
            ],
            sure_float=agreement.sure_before,
            sure_int8=agreement.sure_after,
            sure_in_both=agreement.sure_in_both,
            score_bins=SCORE_BINS.round(2).tolist(),
            float_scores=_score_counts(result.holdout.reference),
            int8_scores=_score_counts(final.accuracy.found),
            layers=[
                LayerReport(
                    name,
                    conv.kernel.shape,
                    network.multiply_add_share([name]),
                    result.sensitivity.get(name),
                    name in final.int8_convs,
                )
                for name, conv in network.convs.items()
            ],
        )

    @property
    def scenes_in_words(self) -> str:
        return "one scene" if self.scenes == 1 else f"about {self.scenes} scenes"

    def measured_elsewhere(self, spec: InputSpec) -> bool:
        """Whether the figures are for another input size than this one."""
        return self.size not in (None, (spec.width, spec.height))

    def misses_warp(self, spec: InputSpec) -> bool:
        """Whether the model has a warp, and the figures are mostly for images that it left out."""
        return spec.warp is not None and 2 * (self.warped_images or 0) < self.held_out_images

    def summary(self, spec: InputSpec) -> Iterator[str]:
        final = self.trials[-1]
        yield (
            f"Calibrated on {self.calibration_images} images, and checked on "
            f"{self.held_out_images} others on the CPU."
        )
        if self.size and self.measured_elsewhere(spec):
            width, height = self.size
            yield f"These figures were measured at {width}x{height}. Check this size with `eval`."
        loss = f"{final.drop:.2f}%, with no range"
        if self.loss_range:
            loss = f"{self.loss_range[0]:.1f}% to {self.loss_range[1]:.1f}%"
        loss += f" (the limit is {self.max_drop:g}%)"
        if final.ap is None or self.float_ap is None:
            yield f"Estimated loss of AP: {loss}."
        else:
            scored = f"{100 * self.float_ap:.2f} in float, {100 * final.ap:.2f} in INT8"
            yield f"AP: {scored}. Loss: {loss}."
        yield (
            f"Objects scoring over 0.5: {self.sure_float} in float, {self.sure_int8} in INT8, "
            f"{self.sure_in_both} in both."
        )
        yield (
            f"{final.int8_share:.1%} of the multiply-adds are in INT8, with "
            f"{final.precision_changes} changes of precision."
        )
        yield f"Left in FP16: {some([layer.name for layer in self.layers if not layer.int8])}."


def _score_counts(found: list[Detections]) -> list[int]:
    scores = np.concatenate([detections.confidence for detections in found])
    return [int(count) for count in np.histogram(scores, SCORE_BINS)[0]]
