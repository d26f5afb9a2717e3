"""What `scripts/gpu-check` runs: tests, short runs and timings on one device, as one table.

Each check is a process of its own, so the others go on when it fails, crashes or hangs.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import ROOT, number, table
from benchmarks.learning import PIXELS, SMALL_GPU
from benchmarks.speed import CHEETAH, CORES

CHECK_SECONDS, TOTAL_SECONDS = 270, 465
LEANRL_ON_H100 = {"sac": 725, "td3": 936}  # steps/s with CUDA graphs (meta-pytorch/LeanRL)
PENDULUM = "pendulum eval.every=1000 train.stop_return=-400"  # untrained, about -1,200
RUNS = {
    "SAC": PENDULUM,
    "TD3": f"td3 {PENDULUM}",
    "Discrete actions": "cartpole eval.every=1000 train.stop_return=150",
    "Images": f"{PIXELS} eval.every=250 eval.episodes=30 train.stop_return=3.5",
    "Priorities, pinned": f"{PENDULUM} replay.sampler=prioritized replay.transfer=pinned",
    "The gpu preset, scaled down": f"{SMALL_GPU} eval.every=2000 train.stop_return=-400",
    "Own learner": f"{PENDULUM} algo.name=examples.ddpg:DDPG",
}


class CheckError(Exception):
    pass


class NotRunError(Exception):
    pass


@dataclass(frozen=True)
class Checks:
    """Each check returns what it found, or raises."""

    device: str
    folder: Path
    deadline: float

    def backends(self) -> str:
        lines = self._python("-m", "offpolicy", "doctor").stdout.splitlines()
        found = [line for line in lines if line.startswith(f"device {self.device}")]
        if not found:
            raise CheckError(f"torch finds no {self.device} device")
        return " ".join(found[0].split()[2:])

    def tests(self) -> str:
        _require("pytest")
        files = [str(x) for x in ROOT.glob("tests/**/test_*.py") if "CUDA" in x.read_text()]
        done = self._python("-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "cuda", *files)
        if "passed" not in (verdict := done.stdout.splitlines()[-1]):
            raise NotRunError(verdict)
        return verdict

    def learns(self, name: str) -> str:
        words = [*RUNS[name].split(), f"device={self.device}", f"run_dir={name}"]
        log = self._python("-m", "offpolicy", "train", *words).stderr
        if fallback := re.search(r"warning: .*(runs slower|using host).*", log):
            raise CheckError(fallback[0])
        summary = self._summary(name)
        found = f"return {number(summary['eval_return'])} at step {summary['env_steps']:,}"
        if summary["reason"] != "stop_return":
            raise CheckError(f"it did not learn: {found}")
        return found

    def resumes_on_cpu(self) -> str:
        before = self._summary("SAC")
        more = [f"train.total_steps={before['env_steps'] + 500}", "train.stop_return=null"]
        self._python("-m", "offpolicy", "resume", "SAC", "device=cpu", *more)
        if (score := self._summary("SAC")["eval_return"]) < 2 * before["eval_return"] - 100:
            raise CheckError(f"its return fell to {number(score)}")
        return f"return {number(score)}"

    def exports(self) -> str:
        _require("onnx", "onnxruntime", "onnxscript")
        self._python("-m", "offpolicy", "export", "TD3", "td3.onnx")
        return "the file acts as the policy does"

    def our_speed(self, algo: str) -> str:
        overrides = [f"device={self.device}", "compile=true"]
        found = self._timed("training.ours", algo=algo, steps=6000, overrides=overrides)
        if not found["compiled"]:
            raise CheckError(f"it ran eagerly, at {number(found['speed'])} steps/s")
        return f"{number(found['speed'])} steps/s; LeanRL on an H100 has {LEANRL_ON_H100[algo]}"

    def sbx_speed(self, algo: str) -> str:
        _require("sbx")
        found = self._timed("training.peer", library="sbx", cores=CORES, algo=algo, steps=2000)
        backend = self._python("-c", "import jax; print(jax.default_backend())").stdout.strip()
        return f"{number(found['speed'])} steps/s, with JAX on the {backend.upper()}"

    def _timed(self, job: str, **arguments: object) -> dict[str, float]:
        _require("mujoco")
        done = self._python("-m", "benchmarks.jobs", job, json.dumps(CHEETAH | arguments))
        return json.loads(done.stdout.splitlines()[-1])

    def _summary(self, name: str) -> dict:
        return json.loads((self.folder / name / "summary.json").read_text())

    def _python(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise CheckError("no time was left for it")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *arguments]
        with subprocess.Popen(command, cwd=self.folder, process_group=0, **pipes) as process:
            try:
                output, log = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise CheckError("it ran out of time") from None
        if process.returncode:
            print(" ".join(arguments), output, log, sep="\n", file=sys.stderr)
            last_words = (log if log.strip() else output).strip().splitlines()[-1:]
            raise CheckError(": ".join([f"exit status {process.returncode}", *last_words]))
        return subprocess.CompletedProcess(command, 0, output, log)


def _require(*modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise NotRunError(f"it needs {', '.join(missing)}")


def row(name: str, check: Callable[[], str]) -> list[str]:
    start = time.monotonic()
    try:
        verdict, found = "ok", check()
    except NotRunError as reason:
        verdict, found = "not run", str(reason)
    except Exception as error:
        verdict, found = "FAILED", str(error)
    return [name, verdict, f"{time.monotonic() - start:.0f}", found.replace("|", "/")[:200]]


def run_all(device: str, folder: Path) -> list[list[str]]:
    start = time.monotonic()
    early = Checks(device, folder, start + CHECK_SECONDS)
    late = replace(early, deadline=start + TOTAL_SECONDS)
    together = {"Device and backends": early.backends, "CUDA tests": early.tests}
    together |= {name: partial(early.learns, name) for name in RUNS}
    with ThreadPoolExecutor(max(CORES // 2, 2)) as pool:
        rows = list(pool.map(row, together, together.values()))
    alone = {"Resume on the CPU": late.resumes_on_cpu, "Export": late.exports}
    for algo in LEANRL_ON_H100:
        alone[f"{algo.upper()} on HalfCheetah"] = partial(late.our_speed, algo)
        alone[f"SBX's {algo.upper()}"] = partial(late.sbx_speed, algo)
    return rows + list(map(row, alone, alone.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries the checks themselves")
    device = parser.parse_args().device
    with tempfile.TemporaryDirectory() as scratch:
        rows = run_all(device, Path(scratch))
    print(table(["Check", "Result", "Seconds", "Found"], rows))
    sys.exit(any(verdict == "FAILED" for _, verdict, *_ in rows))
