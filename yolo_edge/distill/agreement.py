"""How closely a model follows the teacher on the held-out frames."""

import numpy as np

from yolo_edge.distill.report import TeacherAgreement
from yolo_edge.evaluation import Scores


def agreement_in(scores: Scores) -> TeacherAgreement:
    """Each class weighs as much as it has objects, since a rare one is mostly a teacher's slip."""
    classes = scores.per_class.values()
    aps = [(own.ap, own.ap50) for own in classes]
    ap, ap50 = np.average(aps, 0, [own.objects for own in classes]).tolist()
    return TeacherAgreement(
        ap, ap50, scores.best_f1, scores.precision, scores.recall, scores.best_conf
    )
