"""Export to ONNX and SQL. Both are written from one expression graph of a model."""
