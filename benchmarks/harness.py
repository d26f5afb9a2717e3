"""Runs jobs in alternation, and writes tables into the docs."""

import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
PEERS = ROOT / "benchmarks" / ".peers"
REPEATS = 3


def install_peers(listing="peers.txt"):
    if not (PEERS / "bin" / "pip").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
    lists = ["-r", ROOT / "benchmarks" / listing, "-c", ROOT / "constraints.txt"]
    subprocess.run([PEERS / "bin" / "pip", "install", "--quiet", *lists], check=True)


def job(name, peer=False, variables=None, isolated=False, **arguments):
    """A function that runs the job in a fresh process, and adds that process's whole time."""

    def run():
        python = PEERS / "bin" / "python" if peer else sys.executable
        host = [sys.executable, "-m", "tests.namespaces"] if isolated else []
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            done = subprocess.run(
                [*host, python, "-m", "benchmarks.jobs", name, json.dumps(arguments)],
                cwd=scratch,
                env=os.environ | {"PYTHONPATH": str(ROOT)} | (variables or {}),
                capture_output=True,
                text=True,
            )
            seconds = time.perf_counter() - start
        if done.returncode:
            raise RuntimeError(f"{name} failed:\n{done.stderr}")
        result = (json.loads(done.stdout.splitlines()[-1]) or {}) | {"process_seconds": seconds}
        print(name, arguments, result, file=sys.stderr, flush=True)
        return result

    return run


def alternate(jobs):
    """For each job, each of its measures over the repeats."""
    rounds = [{name: run() for name, run in jobs.items()} for _ in range(REPEATS)]
    return {
        name: {key: Sample([one[name][key] for one in rounds]) for key in rounds[0][name]}
        for name in jobs
    }


class Sample:
    def __init__(self, values):
        self.values = values
        self.median = statistics.median(values)

    def __str__(self):
        return f"{number(self.median)} ({number(min(self.values))} to {number(max(self.values))})"

    def __truediv__(self, other):
        return self.median / getattr(other, "median", other)


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def hardware():
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", info)
    # Virtual machines give several generations of a CPU the same name.
    model = re.search(r"cpu family\s*: (\d+)\nmodel\s*: (\d+)", info)
    features = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if flag in info]
    cores = len(os.sched_getaffinity(0))
    cpu = (
        f"{name[1]} (family {model[1]}, model {model[2]})" if name and model else platform.machine()
    )
    return f"{cpu}, {cores} cores ({', '.join(features)})"


def publish(page, section, text):
    """Replace what stands between the section's markers in a page of the docs."""
    print(f"\n{text}\n", flush=True)
    path = ROOT / "docs" / page
    opening, closing = f"<!-- {section} -->\n", f"<!-- /{section} -->"
    before, _, rest = path.read_text().partition(opening)
    path.write_text(f"{before}{opening}{text}\n{rest[rest.index(closing) :]}")
