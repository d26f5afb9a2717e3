"""What a run shows of itself: records, their writers, progress and the timeline."""
