"""Stages stand between an env and the replay. They hold no trained weight."""
