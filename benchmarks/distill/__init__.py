"""`yolo-edge distill` on three videos."""
