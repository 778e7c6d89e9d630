"""What an export found, as report.json holds it and the terminal sums it up."""

from collections.abc import Iterator

import msgspec

from yolo_edge.export.cpu_check import CpuReport
from yolo_edge.export.engine_report import EngineReport
from yolo_edge.export.int8_report import Int8Report
from yolo_edge.export.verdict import Verdict, judge_float, judge_int8
from yolo_edge.model.description import BuildOptions, InputSpec
from yolo_edge.support.errors import some
from yolo_edge.support.values import Size

BUILT_LATER = "The engine gets built at the first run on the device."


class ExportReport(msgspec.Struct):
    """All that an export found. `source` names the file that the model first came from.

    `pytorch_error` is the largest difference in a logit. `backend` measured the accuracy.
    `engine_size` is the engine's input, where it is fitted to `build.frame_size`.
    `verdict` is set by `conclude`, once all else is known.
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
    is_transformer: bool = False
    # Per cent of the AP, estimated for a transformer where the images show enough objects.
    fp16_drop: float | None = None
    verdict: Verdict | None = None
    version: int = 1

    def conclude(self) -> Verdict:
        engine_drop = self.engine.drop if self.engine else None
        if self.build.precision == "int8":
            self.verdict = judge_int8(self.int8, self.input, engine_drop, self.cpu)
        else:
            self.verdict = judge_float(self.build.precision, engine_drop, self.fp16_drop)
        return self.verdict

    def summary(self) -> list[str]:
        """The lines that the command prints: the verdict, what to do about it, and the details."""
        return [*(self.verdict.lines() if self.verdict else ()), *self.details()]

    def details(self) -> list[str]:
        placed = "warped for one camera's view" if self.input.warp else self.input.resize
        lines = [
            f"{self.build.precision.upper()} model, {self.input.width}x{self.input.height}, "
            f"{placed}, batches up to {self.build.max_batch}."
        ]
        if self.licence:
            lines.append(f"Licence of the weights: {self.licence}")
        if self.pytorch_error is not None:
            lines.append(f"It matches PyTorch within {self.pytorch_error:.1e}.")
        if self.int8:
            lines += self.int8.summary(self.input)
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
        if self.is_transformer:
            yield (
                f"{len(self.build.fp32_nodes)} nodes stay in FP32, as FP16 would spoil a "
                "transformer's norms, softmaxes and positions."
            )
            if self.fp16_drop is None:
                yield "To measure what FP16 loses, pass --calib with images of its objects."
            else:
                yield f"In simulation, FP16 loses an estimated {self.fp16_drop:.2f}% of the AP."
        elif self.build.fp32_nodes:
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
