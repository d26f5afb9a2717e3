from numpy import int32, where, zeros  # noqa: F401
