"""An export's findings in one plain sentence, and what to do about them."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

import msgspec

from yolo_edge.calibration.guard import DEFAULT_MAX_DROP
from yolo_edge.export.cpu_check import CpuReport
from yolo_edge.export.int8_report import Int8Report
from yolo_edge.model.description import InputSpec
from yolo_edge.support.errors import listed

Level: TypeAlias = Literal["passed", "caution", "alarm", "unmeasured"]

_MEASURE = (
    "To measure its accuracy, run `yolo-edge eval EXPORT --data SET` on the device, where EXPORT "
    "is this export's folder and SET holds labelled images."
)
_CHECK_ENGINE = (
    "To check it on the GPU, run `yolo-edge export EXPORT --calib IMAGES` on the device, where "
    "IMAGES show what it should find."
)
_EXPORT_AGAIN = "For a range that holds, export it again from the original weights."


class Verdict(msgspec.Struct, frozen=True):
    """`sentence` starts with the outcome, which ends at the first colon. `advice` follows it."""

    level: Level
    sentence: str
    advice: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        return [self.sentence, *self.advice]


def judge_int8(
    int8: Int8Report | None, spec: InputSpec, engine_drop: float | None, cpu: CpuReport | None
) -> Verdict:
    """`engine_drop` is None unless the engine was compared with the ONNX model on a GPU."""
    if int8 is None:
        sentence = "Accuracy not known: this 8-bit (INT8) model came without its report."
        return Verdict("caution", sentence, (_MEASURE, _EXPORT_AGAIN))
    unchecked = listed(list(_unchecked(int8, spec, engine_drop)), "or")
    images = f"the {int8.held_out_images} images"
    if int8.loss_range is None:
        drop = int8.trials[-1].drop
        sentence = (
            f"Passed only an older, weaker check: this 8-bit (INT8) model's loss of "
            f"accuracy was put at {drop:.2f}% on {images} that were tried, but may be far "
            f"higher, and it has not been checked {unchecked}."
        )
        return Verdict(
            "alarm" if drop > DEFAULT_MAX_DROP else "caution", sentence, (_EXPORT_AGAIN,)
        )

    most = int8.loss_range[1]
    level, outcome = _outcome(int8, most, spec, cpu)
    loss = f"may lose up to {most:.1f}%" if most > 0 else "should lose none"
    sentence = (
        f"{outcome}: this 8-bit (INT8) model {loss} of the original's accuracy on pictures like "
        f"{images} from {int8.checked_on} that it was checked on, and it has not been checked "
        f"{unchecked}."
    )
    return Verdict(level, sentence, tuple(_advice(int8, most, spec, cpu)))


def judge_float(precision: str, engine_drop: float | None, simulated_drop: float | None) -> Verdict:
    """Each drop is an estimate in per cent, or None where it was not made."""
    model = f"this {precision.removeprefix('fp')}-bit ({precision.upper()}) model"
    unchecked = "has not been scored against labelled images"
    advice = [_MEASURE]
    drop, where = engine_drop, "on this GPU"
    if engine_drop is None:
        unchecked += ", nor checked on a GPU"
        advice.append(_CHECK_ENGINE)
        drop, where = simulated_drop if precision == "fp16" else None, "in a simulation"
    if drop is not None:
        model += f" loses an estimated {drop:.1f}% of it on the given images {where}, but"
    sentence = f"Exported, but accuracy was not measured: {model} {unchecked}."
    return Verdict("unmeasured", sentence, tuple(advice))


def _outcome(
    int8: Int8Report, most: float, spec: InputSpec, cpu: CpuReport | None
) -> tuple[Level, str]:
    """The gravest finding decides."""
    if most > DEFAULT_MAX_DROP:
        return "alarm", f"Passed only because the limit was raised to {int8.max_drop:g}%"
    if cpu and cpu.loses_accuracy:
        return "alarm", "Passed, but not on this CPU's fast kernels"
    if int8.misses_warp(spec):
        return "caution", "Passed, but mostly on images that are not its camera's"
    if int8.too_alike:
        return "caution", "Passed, but on images too alike to vouch for other scenes"
    if int8.measured_elsewhere(spec):
        return "caution", "Passed, but at another input size"
    if int8.max_drop > DEFAULT_MAX_DROP:
        return "caution", f"Passed, under a lenient limit of {int8.max_drop:g}%"
    return "passed", "Passed"


def _unchecked(int8: Int8Report, spec: InputSpec, engine_drop: float | None) -> Iterator[str]:
    yield "on other scenes"
    if int8.float_ap is None:
        yield "against labels"
    if int8.measured_elsewhere(spec):
        yield "at this input size"
    if engine_drop is None:
        yield "on a GPU"


def _advice(int8: Int8Report, most: float, spec: InputSpec, cpu: CpuReport | None) -> Iterator[str]:
    if int8.max_drop > DEFAULT_MAX_DROP:
        meaning = (
            "This model would fail the default. For a more accurate one, leave out `--max-drop`."
            if most > DEFAULT_MAX_DROP
            else "Its loss is within the default too."
        )
        times = int8.max_drop / DEFAULT_MAX_DROP
        yield (
            f"The limit of {int8.max_drop:g}% is {times:.3g} times the default of "
            f"{DEFAULT_MAX_DROP:g}%. {meaning}"
        )
    if cpu and cpu.loses_accuracy:
        yield f"This CPU loses about {cpu.drop:.1f}% more. Use `--backend reference` here."
    if int8.misses_warp(spec):
        yield (
            f"The model's input is warped for one camera, and only {int8.warped_images} of the "
            f"{int8.held_out_images} images have that camera's shape. Export again with its "
            "footage as `--calib`."
        )
    if int8.too_alike:
        yield (
            "The calibration images are too alike to vouch for other scenes: in effect they show "
            f"{int8.scenes_in_words}. That suits a camera that always sees the same. Elsewhere, or "
            "in other light, the loss may be several times as high, so give `--calib` images of "
            "every place and time of day that the model will meet."
        )
    if int8.float_ap is None or int8.measured_elsewhere(spec):
        yield _MEASURE
