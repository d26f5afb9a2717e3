"""The rows that a run learns from. Each store sizes, saves and restores itself."""
