"""What `distill` found out about its student, as distill.json holds it and as it is told."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from yolo_edge.support.errors import some

REPORT_FILE = "distill.json"
_LEAST_F1 = 0.7
# A smaller fall is within the noise of a few dozen frames.
_MOST_F1_LOST = 0.03
_LEAST_AP_GAINED = 0.02
_LEAST_CLASS_AP50 = 0.5
_ENOUGH_BOXES, _ENOUGH_HELD_OUT_BOXES, _ENOUGH_STEPS = 50, 30, 500
_LEAST_SIDE = 12  # pixels of the input


class TeacherAgreement(msgspec.Struct, frozen=True):
    """A model's scores on the held-out frames, from 0 to 1, with the teacher's boxes as the truth.

    The APs weigh each class by its boxes. The rest count all boxes, at the threshold `conf`.
    """

    ap: float
    ap50: float
    f1: float
    precision: float
    recall: float
    conf: float


class ClassReport(msgspec.Struct, frozen=True):
    """Counts of the teacher's sure boxes. A class with none held out has no AP50."""

    boxes: int
    held_out_boxes: int
    ap50_before: float | None
    ap50_after: float | None


class Speed(msgspec.Struct, frozen=True):
    """Milliseconds from a frame to its boxes. `wanted` is None where the user chose the size."""

    backend: str
    teacher_ms: float
    student_ms: float
    speed_up: float
    wanted: float | None


class DistillReport(msgspec.Struct, kw_only=True):
    """`before` is for the starting weights. Unless they have a warp of their own, they are
    scored with an ordinary input of about as many pixels as `size`. `after` is for the student
    after its `steps`, and before any `steps_on_all_frames`, which teach it the held-out ones too.

    `object_side` is the median size of the objects in the student's input, in pixels. `classes`
    has those that the teacher found, and `unseen` the student's others. A student with `faults`
    is no good. `caveats` are what to know before trusting one that has none.
    """

    version: int = 1
    teacher: str
    weights: str
    sources: list[str]
    size: tuple[int, int]
    warped: bool = False
    frames: int
    held_out_frames: int
    object_side: float
    steps: int
    steps_on_all_frames: int = 0
    seconds: float
    before: TeacherAgreement
    after: TeacherAgreement
    classes: dict[str, ClassReport]
    unseen: list[str]
    speed: Speed
    faults: list[str] = []
    caveats: list[str] = []

    def summary(self) -> str:
        speed, (width, height) = self.speed, self.size
        size = f"{width}x{height}{' with a warp' if self.warped else ''}"
        rows = {"Starting weights": self.before, "Student": self.after}
        further = f"It then learnt those frames too, in {self.steps_on_all_frames} more steps."
        lines = [
            f"Agreement with {self.teacher} on {self.held_out_frames} later frames, which the "
            "student had not learnt from:",
            f"{'':18}{'AP':>6}{'AP50':>7}{'Precision':>11}{'Recall':>8}",
            *(
                f"  {name:16}{100 * row.ap:6.1f}{100 * row.ap50:7.1f}"
                f"{100 * row.precision:11.1f}{100 * row.recall:8.1f}"
                for name, row in rows.items()
            ),
            *([further] if self.steps_on_all_frames else []),
            f"At {size}, the student is {speed.speed_up:.1f} times as fast: "
            f"{speed.student_ms:.1f} ms a frame against {speed.teacher_ms:.1f} ({speed.backend}).",
            *self.caveats,
        ]
        return "\n".join(lines)


@dataclass(frozen=True)
class DistillResult:
    """`model` is the exported student in `folder`, and `report` is what distill.json holds."""

    folder: Path
    model: Path
    checkpoint: Path
    report: DistillReport


def judged(report: DistillReport, *, classes_were_named: bool) -> DistillReport:
    """The report with the faults and the caveats that its figures show."""
    faults, caveats = _faults(report), _caveats(report, classes_were_named)
    return msgspec.structs.replace(report, faults=faults, caveats=caveats)


def remedies(report: DistillReport) -> list[str]:
    """What to change for a student that is no good."""
    advice = []
    if report.steps < _ENOUGH_STEPS:
        advice.append(f"It took only {report.steps} steps. Raise --minutes.")
    if report.object_side < _LEAST_SIDE:
        advice.append(
            f"Half of the objects are under {report.object_side:.0f} pixels across in its input. "
            "Lower --speed-up, raise --size, or --crop the picture to the part that matters."
        )
    if len(report.classes) > 1:
        advice.append("Name only the classes that you need, with --classes.")
    advice.append("See whether the teacher's boxes are right, and give it more varied footage.")
    return advice


def _faults(report: DistillReport) -> list[str]:
    before, after, faults = report.before, report.after, []
    if after.f1 < _LEAST_F1:
        faults.append(
            f"It finds {after.recall:.0%} of the teacher's objects, and {after.precision:.0%} of "
            "its boxes are right."
        )
    if after.f1 < before.f1 - _MOST_F1_LOST:
        faults.append(
            f"It follows the teacher less closely than its starting weights do: F1 fell from "
            f"{100 * before.f1:.0f} to {100 * after.f1:.0f}."
        )
    return faults


def _caveats(report: DistillReport, classes_were_named: bool) -> list[str]:
    classes, speed, caveats = report.classes, report.speed, []
    if speed.speed_up <= 1:
        caveats.append("The student is no faster than the teacher, so run the teacher instead.")
    elif speed.wanted and speed.speed_up < speed.wanted:
        caveats.append(
            f"That is short of {speed.wanted:g} times. A smaller --size or smaller --weights "
            "would be faster."
        )
    if report.after.ap < report.before.ap + _LEAST_AP_GAINED:
        caveats.append("Training gained next to nothing: the starting weights do as well here.")
    scored = {name: row.ap50_after for name, row in classes.items() if row.ap50_after is not None}
    if poor := [name for name, ap50 in scored.items() if ap50 < _LEAST_CLASS_AP50]:
        caveats.append(f"It follows the teacher poorly on {some(poor)}.")
    if classes_were_named:
        if rare := [name for name, row in classes.items() if row.boxes < _ENOUGH_BOXES]:
            caveats.append(f"It saw fewer than {_ENOUGH_BOXES} boxes of {some(rare)}.")
        if report.unseen:
            caveats.append(f"The footage taught it nothing of {some(report.unseen)}.")
    if (held_out := sum(row.held_out_boxes for row in classes.values())) < _ENOUGH_HELD_OUT_BOXES:
        caveats.append(f"The agreement rests on only {held_out} boxes, so it is a rough figure.")
    return caveats
