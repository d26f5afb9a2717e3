"""The pause for a checkpoint of 3 GB of rows.

python -m benchmarks.checkpoints
"""

from benchmarks.harness import alternate, hardware, job, publish, table

if __name__ == "__main__":
    found = alternate(
        {name: job("checkpoints.pause", sampler=name) for name in ("uniform", "prioritized")}
    )
    header = [
        "Sampler",
        "Rows, GB",
        "Learner's pause, s",
        "Collector's pause, s",
        "Extra memory, MB",
    ]
    rows = [
        [name, f"{one['gb'].median:.1f}", one["learner"], one["collector"], one["extra_mb"]]
        for name, one in found.items()
    ]
    publish("reliability.md", "checkpoints", f"{table(header, rows)}\n\nMeasured on: {hardware()}.")
