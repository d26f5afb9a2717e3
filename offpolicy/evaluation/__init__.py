"""Plays and films snapshots of the policy."""
