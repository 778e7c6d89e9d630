"""What an export found, as report.json holds it and the terminal sums it up."""

from collections.abc import Iterator

import msgspec
import numpy as np

from yolo_edge.calibration.quantise import Quantised
from yolo_edge.detections import Detections
from yolo_edge.export.cpu_check import CpuReport
from yolo_edge.export.engine_report import EngineReport
from yolo_edge.model.description import BuildOptions, InputSpec
from yolo_edge.support.errors import some
from yolo_edge.support.values import Size

BUILT_LATER = "The engine gets built at the first run on the device."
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
    """`drop` is in per cent of the AP, and `ap` is None without labels."""

    int8_share: float
    precision_changes: int
    drop: float
    ap: float | None
    score_ratio: float


class Int8Report(msgspec.Struct):
    """What quantising measured, at the input size `size`.

    The last of the `trials` is the exported model. The `sure_` fields count scores over 0.5.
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

    @classmethod
    def of(cls, result: Quantised) -> "Int8Report":
        final, network = result.trials[-1], result.network
        agreement, spec = final.accuracy.agreement, result.model.description.input
        return cls(
            size=(spec.width, spec.height),
            calibration_images=result.calibration_images,
            held_out_images=len(result.holdout.pictures),
            max_drop=result.max_drop,
            float_ap=result.holdout.reference_ap,
            trials=[
                TrialReport(
                    trial.int8_share,
                    trial.precision_changes,
                    trial.accuracy.drop,
                    trial.accuracy.ap,
                    trial.accuracy.agreement.score_ratio,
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


class ExportReport(msgspec.Struct):
    """All that an export found. `source` names the file that the model first came from.

    `pytorch_error` is the largest difference in a logit. `backend` measured the accuracy.
    `engine_size` is the engine's input, where it is fitted to `build.frame_size`.
    """

    source: str
    input: InputSpec
    build: BuildOptions
    pytorch_error: float | None = None
    overflow_checked_on: str | None = None
    dla_fallback: dict[str, str] | None = None
    int8: Int8Report | None = None
    engine: EngineReport | None = None
    cpu: CpuReport | None = None
    backend: str = "cpu"
    suggested_size: Size | None = None
    engine_size: Size | None = None
    licence: str = ""
    version: int = 1

    def summary(self) -> list[str]:
        lines = [
            f"{self.build.precision.upper()} model, {self.input.width}x{self.input.height}, "
            f"{self.input.resize}, batches up to {self.build.max_batch}."
        ]
        if self.licence:
            lines.append(f"Licence of the weights: {self.licence}")
        if self.pytorch_error is not None:
            lines.append(f"It matches PyTorch within {self.pytorch_error:.1e}.")
        if self.int8:
            lines += _int8_lines(self.int8, self.input)
        if self.cpu:
            lines += self.cpu.summary()
        if self.build.precision != "fp32":
            lines += self._overflow_lines()
        if self.dla_fallback is not None:
            lines.append(f"Falling back from DLA to the GPU: {some(tuple(self.dla_fallback))}.")
        if self.suggested_size:
            lines.append(_size_advice(self.input, *self.suggested_size))
        if self.engine_size and self.build.frame_size:
            lines.append(
                f"For frames of {_as_text(self.build.frame_size)} like these, the engine's input "
                f"is {_as_text(self.engine_size)}, which skips the padding."
            )
        if self.engine:
            return [*lines, *self.engine.summary()]
        return [*lines, BUILT_LATER]

    def _overflow_lines(self) -> Iterator[str]:
        if self.build.fp32_nodes:
            yield f"In FP32, as FP16 cannot hold their values: {some(self.build.fp32_nodes)}."
        elif self.overflow_checked_on:
            yield f"No activation overflows FP16 on {self.overflow_checked_on}."


def _as_text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def _size_advice(spec: InputSpec, width: int, height: int) -> str:
    saving = 1 - width * height / (spec.width * spec.height)
    return (
        f"--size {width}x{height} fits these images, and is {saving:.0%} less work, but check it "
        "with `eval`."
    )


def _score_counts(found: list[Detections]) -> list[int]:
    scores = np.concatenate([detections.confidence for detections in found])
    return [int(count) for count in np.histogram(scores, SCORE_BINS)[0]]


def _int8_lines(int8: Int8Report, spec: InputSpec) -> Iterator[str]:
    final = int8.trials[-1]
    yield (
        f"Calibrated on {int8.calibration_images} images, and checked on "
        f"{int8.held_out_images} others on the CPU."
    )
    if int8.size and int8.size != (spec.width, spec.height):
        yield f"These figures were measured at {_as_text(int8.size)}. Check this size with `eval`."
    loss = f"{final.drop:.2f}% (the limit is {int8.max_drop:g}%)"
    if final.ap is None or int8.float_ap is None:
        yield f"Estimated loss of AP: {loss}."
    else:
        yield f"AP: {100 * int8.float_ap:.2f} in float, {100 * final.ap:.2f} in INT8. Loss: {loss}."
    yield (
        f"Objects scoring over 0.5: {int8.sure_float} in float, {int8.sure_int8} in INT8, "
        f"{int8.sure_in_both} in both."
    )
    yield (
        f"{final.int8_share:.1%} of the multiply-adds are in INT8, with {final.precision_changes} "
        "changes of precision."
    )
    yield f"Left in FP16: {some(tuple(layer.name for layer in int8.layers if not layer.int8))}."
