"""Load, prepare, save and run ONNX graphs."""
