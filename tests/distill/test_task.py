from pathlib import Path

import numpy as np
import pytest
import torch

from tests.distill import squares
from yolo_edge.datasets import Dataset, Sample
from yolo_edge.distill.lessons import Lessons, Shot
from yolo_edge.distill.task import StudentTask
from yolo_edge.train.assignment import Targets
from yolo_edge.train.coding import AnchorGrid
from yolo_edge.train.hardware import open_hardware
from yolo_edge.train.settings import Settings

START = squares.untrained_start().model
GRID = AnchorGrid(START.description, torch.device("cpu"))
SURE, UNSURE, EMPTY = 3 * 16 + 3, 3 * 16 + 12, 12 * 16 + 8  # cells of the 16 x 16 grid


@pytest.fixture
def gradients():
    """Of the loss by the logits, where the student gives every cell one objectness and score."""
    marks = np.array([False]), np.array([False])
    sample = Sample(Path(), 128, 128, np.float32([[9, 9, 40, 40]]), np.int32([0]), *marks)
    dataset = Dataset(Path(), "yolo", ("a", "b"), {"train": [sample], "val": [sample]}, [])
    first = torch.zeros(1, dtype=torch.long)
    targets = Targets(GRID.boxes[[SURE]], first, first, GRID.boxes[[UNSURE]], first)

    def at(logit, teachers_score=0.9):
        lessons = Lessons(dataset, [Shot(sample, np.float32([teachers_score]), "gate", 0)])
        settings, image = Settings("train", ""), np.zeros((128, 128, 3), np.uint8)
        with open_hardware() as hardware:
            task = StudentTask(
                settings, lessons, START, lambda _: image, hardware, experienced=True
            )
        logits = torch.zeros(1, len(GRID), 7)
        logits[..., 4:] = logit
        sum(task._loss_terms(logits.requires_grad_(), targets).values()).backward()
        return logits.grad[0]

    return at


def test_an_unsure_box_is_taught_neither_as_an_object_nor_as_background(gradients):
    found = gradients(0.0)
    assert found[SURE, 4] < 0 < found[EMPTY, 4]
    assert not found[UNSURE].any()


def test_a_box_is_taught_no_surer_than_the_teacher_was(gradients):
    assert gradients(0.0, teachers_score=0.9)[SURE, 4] < 0
    assert gradients(0.0, teachers_score=0.3)[SURE, 4] > 0


def test_faint_boxes_and_faint_unseen_classes_are_not_unlearnt(gradients):
    faint = gradients(-4.0)
    assert faint[SURE, 4] < 0 and faint[SURE, 5] < 0
    assert faint[EMPTY, 4] == faint[SURE, 6] == 0
    assert gradients(0.0)[SURE, 6] > 0
