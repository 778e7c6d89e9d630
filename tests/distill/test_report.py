from msgspec import structs

from yolo_edge.distill.report import (
    ClassReport,
    DistillReport,
    Speed,
    TeacherAgreement,
    judged,
    remedies,
)


def agreement(f1):
    return TeacherAgreement(ap=f1 - 0.3, ap50=0.9, f1=f1, precision=f1, recall=f1, conf=0.3)


GOOD = DistillReport(
    teacher="large.onnx",
    weights="small.onnx",
    sources=["gate"],
    size=(384, 224),
    frames=300,
    held_out_frames=50,
    object_side=40,
    steps=2000,
    seconds=300,
    before=agreement(0.8),
    after=agreement(0.9),
    classes={"person": ClassReport(900, 100, 0.8, 0.9)},
    unseen=[],
    speed=Speed("cpu", 9, 2, 4.5, 4),
)


def judge(**changes):
    return judged(structs.replace(GOOD, **changes), classes_were_named=True)


def test_a_good_student_gets_no_remark():
    assert (judge().faults, judge().caveats) == ([], [])


def test_a_student_that_got_worse_is_no_good():
    (fault,) = judge(before=agreement(0.99)).faults
    assert "F1 fell from 99 to 90" in fault


def test_a_student_that_gained_nothing_is_not_praised():
    assert "gained next to nothing" in judge(before=agreement(0.89)).summary()


def test_a_missed_speed_up_is_stated():
    assert "short of 4 times" in judge(speed=Speed("cpu", 9, 3, 3, 4)).summary()
    assert "no faster than the teacher" in judge(speed=Speed("cpu", 9, 10, 0.9, None)).summary()


def test_a_poor_class_does_not_hide_behind_a_common_one():
    report = judge(classes=GOOD.classes | {"dog": ClassReport(20, 5, 0.1, 0.2)})
    assert report.caveats == [
        "It follows the teacher poorly on dog.",
        "It saw fewer than 50 boxes of dog.",
    ]


def test_tiny_objects_are_named_as_the_cause():
    assert "under 7 pixels across" in remedies(judge(object_side=7))[0]
    assert len(remedies(GOOD)) == 1
