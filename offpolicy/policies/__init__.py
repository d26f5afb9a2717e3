"""Stored policies as functions: for users, and as the base of another run."""
