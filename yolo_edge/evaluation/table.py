"""Scores as text for a terminal."""

from yolo_edge.evaluation.scores import Scores

_COLUMNS = ("objects", "AP", "AP50", "VOC AP", "precision", "recall")


def table(scores: Scores) -> str:
    """A row a class, then the means, in points out of 100."""
    width = max(map(len, ("class", *scores.per_class)))

    def line(name: str, objects: int, *shares: float) -> str:
        return f"{name:<{width}}{objects:>11}" + "".join(f"{100 * s:>11.2f}" for s in shares)

    total = sum(row.objects for row in scores.per_class.values())
    return "\n".join(
        [
            f"{'class':<{width}}" + "".join(f"{column:>11}" for column in _COLUMNS),
            *(
                line(name, row.objects, row.ap, row.ap50, row.voc_ap, row.precision, row.recall)
                for name, row in scores.per_class.items()
            ),
            line("all", total, scores.ap, scores.ap50, scores.voc_ap),
            "",
            f"The best F1 is {100 * scores.best_f1:.1f}, at --conf {scores.best_conf:.3f}. "
            "Precision and recall are at that threshold.",
        ]
    )
