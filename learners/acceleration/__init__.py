"""The runners of a learner's step: eager, compiled ahead of time, or a CUDA graph."""
