"""What the notebooks cost. Run it on an idle machine.

python benchmarks/notebooks.py [REPEATS]                     replay and `faultlab run`, each beside its peer
python benchmarks/notebooks.py live [CASE...] [--out DIR]    each case once through papermill, in mode auto
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
import psutil

from faultlab.capture import ahead, ledger, machine
from faultlab.casebook import Case, find_casebook

PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]);"
FAULTLAB_RUN = [sys.executable, "-m", "faultlab", "run", "--mode", "replay"]


def papermill(notebook: Path, *options: str) -> list[str]:
    return [sys.executable, "-m", "papermill", str(notebook), "out.ipynb", "-k", "python3", *options]


def seconds(commands: list[list[str]], folder: str) -> float:
    started = time.perf_counter()
    for command in commands:
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - started


def peak_megabytes(command: list[str], folder: str) -> float:
    """Of papermill and its kernel together."""
    peak = 0
    with psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as parent:
        while parent.poll() is None:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in [parent, *parent.children(recursive=True)]))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.02)
    return peak / 1e6


def live_case(case: Case, folder: Path, out: Path | None) -> tuple[float, bool]:
    """Run it and print its lines. Returns its seconds, and whether it passed."""
    log, started = folder / f"{case.name}.ledger", time.perf_counter()
    command = papermill(case.notebook, "-p", "mode", "auto", "--no-progress-bar")
    env = os.environ | {ledger.VARIABLE: str(log)}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    taken, steps = time.perf_counter() - started, ledger.read(log)
    live = [step for step in steps if step.live and not step.key.startswith("build-")]
    replayed = [step for step in steps if not step.live]
    print(
        f"{case.name:20}{taken:7.1f} s  {'FAILED' if done.returncode else 'passed'}; {len(live)} steps live, "
        f"{sum(step.live for step in steps) - len(live)} builds, {len(replayed)} replayed "
        f"({sum(step.uses_gpu for step in replayed)} of the GPU); the live steps took "
        f"{sum(step.seconds for step in live):.1f} s, and the cells waited {sum(step.waited for step in steps):.1f} s"
    )
    for step in sorted(live, key=lambda step: -step.seconds)[:3]:
        print(f"{step.seconds:27.1f} s  {step.command[:130]}")
    if done.returncode:
        print("\n".join(done.stderr.splitlines()[-15:]))
    sys.stdout.flush()
    if out:
        out.mkdir(parents=True, exist_ok=True)
        for path in filter(Path.exists, [folder / "out.ipynb", log]):
            shutil.move(path, out / f"{case.name}{path.suffix}")
    return taken, not done.returncode


def live(names: list[str], out: Path | None) -> bool:
    """Whether every case passed."""
    device, cases = machine.gpu(), find_casebook().cases(names)
    print(
        f"{device.name if device else 'no GPU'}, {machine.cores()} cores, {max(ahead.width(), 1)} steps at once",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as folder:
        times, passed = zip(*(live_case(case, Path(folder), out) for case in cases), strict=True)
    if names:
        print(f"together {sum(times):.1f} s")
    else:
        print(f"the first five {sum(times[:5]):.1f} s (target: at most 120)")
        print(f"all {len(times)} {sum(times):.1f} s (target: at most 240)")
    return all(passed)


def replays(repeats: int) -> None:
    cases = find_casebook().cases()
    with tempfile.TemporaryDirectory() as folder:
        plot = Path(folder, "plot.ipynb")
        nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(PLOT)]), plot)
        replayed = [papermill(case.notebook, "-p", "mode", "replay") for case in cases]
        twice = [*FAULTLAB_RUN, "--grid", "expect=bug,any"]
        contenders = {
            "a one-plot notebook for each case": [papermill(plot, "-l", "python")] * len(cases),
            "each case, papermill": replayed,
            "each case, faultlab run": [FAULTLAB_RUN],
            "each case twice, --jobs 1": [twice],
            "each case twice, --jobs 2": [[*twice, "--jobs", "2"]],
        }
        for case, command in zip(cases, replayed, strict=True):  # this also warms the caches
            print(f"{case.name:40}{peak_megabytes(command, folder):7.0f} MB", flush=True)
        rounds = [[seconds(commands, folder) for commands in contenders.values()] for _ in range(repeats)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, median, *times in zip(contenders, medians, *rounds, strict=True):
        print(f"{name:40}{median:7.1f} s ({min(times):.1f} to {max(times):.1f})")
    plots, plain, ours, one_job, two_jobs = medians
    print(f"replay over one plot {plain / plots:.2f} (target: at most 4)")
    print(f"faultlab run over papermill {ours / plain:.2f} (target: at most 1.10)")
    print(f"speed-up with two jobs {one_job / two_jobs:.2f} (target: at least 1.6)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", nargs="?", default="3", metavar="REPEATS | live")
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--out", type=Path, help="keep each executed notebook, and the log of its steps, here")
    options = parser.parse_args()
    if options.what == "live":
        sys.exit(not live(options.cases, options.out))
    if not options.what.isdecimal() or not int(options.what):
        parser.error("give a number of repeats, or the word live")
    replays(int(options.what))
