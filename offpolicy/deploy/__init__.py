"""A trained policy outside its run: as a function, and as an ONNX file."""
