"""Backends that gather a draw's rows and move them to the learner's device."""
