"""HalfCheetah on a GPU, for each backend. Prints a table."""

from benchmarks.harness import job, number, table
from benchmarks.speed import CHEETAH

LEANRL_ON_H100 = {"sac": 725, "td3": 936}  # steps/s with CUDA graphs (meta-pytorch/LeanRL)

if __name__ == "__main__":
    rows = []
    for algo, mark in LEANRL_ON_H100.items():
        for transfer, compiled in (
            ("resident", "true"),
            ("resident", "auto"),
            ("pinned", "auto"),
            ("resident", "false"),
        ):
            overrides = ["device=cuda", f"replay.transfer={transfer}", f"compile={compiled}"]
            found = job("training.ours", algo=algo, steps=10_000, overrides=overrides, **CHEETAH)()
            graph = "yes" if found["compiled"] else "NO"
            rows.append([algo, transfer, compiled, graph, number(found["speed"]), mark])
    print(table(["", "transfer", "compile", "CUDA graph", "Steps/s", "LeanRL on an H100"], rows))
