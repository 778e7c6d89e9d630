"""`yolo-edge distill` on videos from fixed cameras."""
