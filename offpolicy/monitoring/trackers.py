"""`log.trackers`: sends settings and records to Weights & Biases or MLflow, through their clients.

Each tracker has a thread, so one that is slow or fails never holds up or ends training.
"""

import contextlib
import os
import re
import secrets
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

from collectors.support.machine import one_at_a_time
from offpolicy.config.identity import as_text
from offpolicy.console import warn
from offpolicy.storage.run_folder import Summary

PROJECT = "offpolicy"
CLOSE_SECONDS, RETRY_SECONDS = 20.0, 1.0


class Tracker(Protocol):
    """It is made from the run's folder, its settings, and the id of any earlier start."""

    run_id: str

    def write(self, step: int, values: dict[str, float]) -> None: ...
    def close(self, status: str) -> None: ...


class WandbTracker:
    def __init__(self, run_dir: Path, settings: dict[str, Any], run_id: str | None) -> None:
        import wandb

        self._borrowed = wandb.run is not None  # the calling program's run is used as it is
        self._run = wandb.run or wandb.init(
            id=run_id or os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6),
            resume="allow",
            name=os.environ.get("WANDB_NAME") or run_dir.name,
            project=os.environ.get("WANDB_PROJECT") or PROJECT,
            dir=os.environ.get("WANDB_DIR") or run_dir,
            settings=wandb.Settings(console="off"),
        )
        self.run_id: str = self._run.id
        self._run.config.update(settings, allow_val_change=True)
        # Its own step cannot go back, as ours does when a run resumes from a checkpoint.
        self._run.define_metric("*", step_metric="global_step")

    def write(self, step: int, values: dict[str, float]) -> None:
        self._run.log(values | {"global_step": step})

    def close(self, status: str) -> None:
        if not self._borrowed:
            self._run.finish(exit_code=int(status == "failed"))


class MlflowTracker:
    def __init__(self, run_dir: Path, settings: dict[str, Any], run_id: str | None) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        self._client = client = _despite_other_runs(MlflowClient)
        if run_id is None:
            experiment = _despite_other_runs(self._experiment)
            run_id = client.create_run(experiment, run_name=run_dir.name).info.run_id
        self.run_id: str = run_id
        client.update_run(run_id, status="RUNNING")
        # A parameter cannot change there, so one that a resume has changed becomes a tag.
        logged, texts = (
            client.get_run(run_id).data.params,
            {key: as_text(x) for key, x in settings.items()},
        )
        new = [Param(key, text) for key, text in texts.items() if key not in logged]
        changed = [
            RunTag(key, text) for key, text in texts.items() if logged.get(key, text) != text
        ]
        client.log_batch(run_id, params=new, tags=changed)

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or PROJECT
        found = self._client.get_experiment_by_name(name)
        return str(found.experiment_id if found else self._client.create_experiment(name))

    def write(self, step: int, values: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [
            Metric(re.sub(r"[^\w./ -]", "_", tag), x, now, step) for tag, x in values.items()
        ]
        self._client.log_batch(self.run_id, metrics)

    def close(self, status: str) -> None:
        ending = {"finished": "FINISHED", "failed": "FAILED"}.get(status, "KILLED")
        self._client.set_terminated(self.run_id, ending)


def _despite_other_runs(make: Callable[[], Any]) -> Any:
    """Runs that start together would each set up a new database, and break it for all.

    A lock orders those of this machine, and a second try finds what another machine has made.
    """
    with one_at_a_time("mlflow"):
        with contextlib.suppress(Exception):
            return make()
        time.sleep(RETRY_SECONDS)
        return make()


KINDS: dict[str, Callable[..., Tracker]] = {"wandb": WandbTracker, "mlflow": MlflowTracker}


class Trackers:
    """A tracker's run begins with the first record, so a run that is refused leaves none."""

    def __init__(self, names: Sequence[str], run_dir: Path, settings: dict[str, Any]) -> None:
        self._senders = [_Sender(name, run_dir, settings) for name in dict.fromkeys(names)]
        if "wandb" not in names and getattr(sys.modules.get("wandb"), "run", None) is not None:
            warn(
                "a Weights & Biases run is open, but gets no records, even with sync_tensorboard. "
                "Set log.trackers=wandb to send them to it"
            )

    def write(self, step: int, values: dict[str, float]) -> None:
        for sender in self._senders:
            sender.records.put((step, values))

    def close(self, patient: bool) -> None:
        deadline = time.monotonic() + CLOSE_SECONDS * patient
        for sender in self._senders:
            sender.records.put(None)
        for sender in self._senders:
            sender.join(max(deadline - time.monotonic(), 0))
            if sender.is_alive():
                warn(
                    f"the tracker {sender.name} has not taken every record; metrics.jsonl has them"
                )


class _Sender(threading.Thread):
    def __init__(self, name: str, run_dir: Path, settings: dict[str, Any]) -> None:
        super().__init__(name=name, daemon=True)
        self.records: SimpleQueue[tuple[int, dict[str, float]] | None] = SimpleQueue()
        self._run_dir, self._settings = run_dir, settings
        self._tracker: Tracker | None = None
        self._warned = False
        self.start()

    def run(self) -> None:
        records = iter(self.records.get, None)
        for number, record in enumerate(records):
            if number == 0:
                self._attempt(self._open)
            if self._tracker is not None and record is not None:
                self._attempt(self._tracker.write, *record)
        if self._tracker is not None:
            summary = Summary.read(self._run_dir)
            self._attempt(self._tracker.close, summary.status if summary else "failed")

    def _open(self) -> None:
        file = self._run_dir / f"{self.name}-run-id.txt"
        run_id = file.read_text().strip() if file.exists() else ""
        self._tracker = KINDS[self.name](self._run_dir.resolve(), self._settings, run_id or None)
        file.write_text(self._tracker.run_id)

    def _attempt(self, call: Callable[..., None], *arguments: Any) -> None:
        try:
            call(*arguments)
        except Exception as error:
            if not self._warned:
                warn(
                    f"the tracker {self.name} failed ({error!r}). Training goes on, and "
                    "metrics.jsonl has every record"
                )
            self._warned = True
