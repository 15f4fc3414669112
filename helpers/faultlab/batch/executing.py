"""Executing one job through papermill, in a child process."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from faultlab import process
from faultlab.batch.jobs import Job
from faultlab.batch.judging import judge
from faultlab.capture import ledger
from faultlab.capture.machine import gpu

_PAPERMILL = Path(__file__).with_name("papermill_child.py")


@dataclass(frozen=True)
class Run:
    case: str
    parameters: dict[str, Any]
    status: str
    verdict: str | None = None
    live_steps: int = 0
    replayed_steps: int = 0
    seconds: float = 0.0
    notebook: str | None = None
    error: str | None = None
    exit_code: int = 0
    replayed_despite_gpu: list[str] = field(default_factory=list)  # the reason, for each such step
    steps: list[str] = field(default_factory=list)  # their keys


def execute(job: Job, sweep: str, variables: Mapping[str, str] | None = None) -> tuple[Run, bytes]:
    """Run a job, and return its result and its executed notebook. `variables` are set unless they are already."""
    with tempfile.TemporaryDirectory(prefix="faultlab-job-") as name, _one_gpu(job, sweep) as gpu_env:
        scratch = Path(name)
        env = {**(variables or {}), **os.environ} | gpu_env | _kernel_env(scratch)
        env |= {"FAULTLAB_HOME": str(job.case.root), ledger.VARIABLE: str(scratch / "ledger")}
        # papermill reads braces in a path as a template, so it sees only names that we chose.
        source, result = scratch / "input.ipynb", scratch / "output.ipynb"
        source.write_bytes(job.case.notebook.read_bytes())
        (scratch / "parameters.yaml").write_text(json.dumps(job.injected), encoding="utf-8")
        command: list[str | Path] = [
            sys.executable,
            "-P",
            _PAPERMILL,
            source,
            result,
            "-f",
            scratch / "parameters.yaml",
        ]
        command += ["--kernel", "python3", "--no-progress-bar", "--cwd", job.case.notebook.parent]
        papermill = process.run(command, env=env, timeout=job.timeout)
        if "Kernel died before replying to kernel_info" in papermill.stderr:  # two kernels chose the same port
            papermill = process.run(command, env=env, timeout=job.timeout)
        executed = result.read_bytes() if result.exists() else b""
        steps = ledger.read(scratch / "ledger")
    try:
        notebook = json.loads(executed)
    except ValueError:  # killed while saving
        notebook, executed = {}, b""
    judgement = judge(notebook, papermill, needs_verdict=job.case.role == "case")
    run = Run(
        case=job.case.name,
        parameters=job.parameters,
        status="failed" if judgement.error else "passed",
        verdict=judgement.verdict,
        live_steps=sum(step.live for step in steps),
        replayed_steps=sum(not step.live for step in steps),
        seconds=round(papermill.seconds, 2),
        error=judgement.error,
        exit_code=judgement.exit_code,
        replayed_despite_gpu=[
            step.reason or "the mode is replay" for step in steps if step.uses_gpu and not step.live and gpu()
        ],
        steps=[step.key for step in steps],
    )
    return run, executed


def _kernel_env(scratch: Path) -> dict[str, str]:
    """Make the kernel called python3 this very Python, whatever kernels the user has installed."""
    folder = scratch / "kernels" / "python3"
    folder.mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--HistoryManager.enabled=False"]
    spec = {"argv": argv, "display_name": "Python 3", "language": "python"}
    (folder / "kernel.json").write_text(json.dumps(spec), encoding="utf-8")
    return {"JUPYTER_PATH": str(scratch), "PYTHONUTF8": "1"}


@contextlib.contextmanager
def _one_gpu(job: Job, sweep: str) -> Iterator[dict[str, str]]:
    """Reserve one of this machine's GPUs, so that no other job of the sweep uses it. Yields the variable to set."""
    device = None if job.injected["mode"] == "replay" else gpu()
    if device is None:
        yield {}
        return
    from filelock import FileLock, Timeout

    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    names = visible[: device.count] if any(visible) else [str(index) for index in range(device.count)]
    while True:
        for name in names:
            lock = FileLock(
                Path(tempfile.gettempdir(), f"faultlab-{os.getuid()}-{sweep}-gpu-{name.replace('/', '_')}.lock")
            )
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            try:
                yield {"CUDA_VISIBLE_DEVICES": name.strip()}
            finally:
                lock.release()
            return
        time.sleep(0.1)
