"""Runs collectors for a run: inline, as processes or on Ray, paced and supervised."""
