"""INT8 quantisation of an ONNX graph, and the guard on its accuracy."""
