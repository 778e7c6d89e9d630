"""The yolo-edge command."""
