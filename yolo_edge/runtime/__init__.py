"""Runs a described ONNX model, or its engine, on frames."""
