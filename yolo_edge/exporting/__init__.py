"""The whole of `yolo-edge export`: from a model to a checked export folder."""

from yolo_edge.exporting.pipeline import ExportOptions, export_model

__all__ = ["ExportOptions", "export_model"]
