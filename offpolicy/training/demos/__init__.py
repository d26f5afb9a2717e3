"""Demonstrations and corrections: their rings, and their share of each batch."""
