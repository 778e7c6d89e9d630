from pathlib import Path

import numpy as np
import pytest

from yolo_edge import YoloEdgeError
from yolo_edge.datasets import Dataset, Sample
from yolo_edge.distill.lessons import Shot, lessons_from

LABELLED = Dataset(Path("frames"), "yolo", ("person", "car"), {}, [])


def shot(source, moment, class_ids=(0,), unsure=False):
    count = len(class_ids)
    boxes = np.tile(np.float32([10, 10, 50, 50]), (count, 1))
    marks = np.zeros(count, bool), np.full(count, unsure)
    sample = Sample(Path(source, str(moment)), 64, 64, boxes, np.int32(class_ids), *marks)
    return Shot(sample, np.float32(class_ids) / 2, source, moment)


def moments(lessons, split, source):
    images = (sample.image for sample in lessons.dataset.split(split))
    return [float(image.name) for image in images if image.parent.name == source]


def test_each_source_holds_out_its_end_behind_a_gap():
    shots = [shot("gate", n / 10) for n in range(100)] + [shot("yard", n) for n in range(20)]
    lessons = lessons_from(LABELLED, shots[::-1], ("person",))
    assert max(moments(lessons, "train", "gate")) == 7.9
    assert min(moments(lessons, "val", "gate")) == 8.5
    assert moments(lessons, "val", "yard") == [17, 18, 19]
    assert sorted(map(len, lessons.cameras)) == [17, 80]
    assert sorted(map(len, lessons.with_all_frames().cameras)) == [20, 100]


def test_an_empty_ending_is_not_all_that_is_held_out():
    shots = [shot("gate", n, unsure=n >= 20) for n in range(100)]
    lessons = lessons_from(LABELLED, shots, ("person",))
    assert (lessons.boxes("train"), lessons.boxes("val")) == ({"person": 17}, {"person": 3})


def test_classes_take_the_students_numbers():
    lessons = lessons_from(LABELLED, [shot("gate", n, (0, 1, 1)) for n in range(20)], ("car",))
    assert lessons.dataset.split("train")[0].class_ids.tolist() == [0, 0]
    assert lessons.cameras[0][0].scores.tolist() == [0.5, 0.5]


def test_objects_in_one_instant_cannot_be_both_learnt_and_checked():
    shots = [shot("gate", n / 30, unsure=not 40 < n < 55) for n in range(100)]
    with pytest.raises(YoloEdgeError, match="too briefly"):
        lessons_from(LABELLED, shots, ("person",))
