"""Writing ONNX, rewriting its graph, and building TensorRT engines."""
