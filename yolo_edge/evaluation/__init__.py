"""Scoring detections against labels."""

from yolo_edge.evaluation.scores import ClassScores, Scores, score

__all__ = ["ClassScores", "Scores", "score"]
