"""`yolo-edge bench`: how fast, how large and how hungry a model is on this machine."""
