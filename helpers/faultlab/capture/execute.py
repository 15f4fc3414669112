"""Running a step for real, in a fresh folder that holds only its inputs."""

import datetime
import importlib.metadata
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from faultlab import process, toolchains
from faultlab.capture import machine
from faultlab.capture.needs import CPU_TORCH, uses_gpu, with_tools
from faultlab.capture.neutral import STEP_FOLDER_PREFIX, neutral, neutral_file
from faultlab.capture.outcome import Origin, Outcome, is_host_executable
from faultlab.capture.pacing import Pace
from faultlab.capture.step import Step
from faultlab.errors import FaultlabError

# Steps do not inherit these variables, which would change the experiment without changing its key.
_NOT_INHERITED = (
    "CUDA_COREDUMP_",
    "CUDA_ENABLE_",
    "CUDA_LAUNCH_BLOCKING",
    "DEBUGINFOD_URLS",
    "DISABLE_PTXAS_OPT",
    "FAULTLAB_ATTACH",
    "FAULTLAB_GATE",
    "FAULTLAB_ITINERARY",
    "FAULTLAB_LEDGER",
    "GLIBC_TUNABLES",
    "MALLOC_",
    "MPLBACKEND",
    "NANLOG_",
    "NVCC_",
    "PYTHONMALLOC",
    "PYTORCH_",
    "TORCH_CUDA_SANITIZER",
    "TORCH_DISTRIBUTED_DEBUG",
    "TORCH_FR_",
    "TORCH_NCCL_",
    "TRITON_INTERPRET",
    "VALGRIND_OPTS",
)


def inherited() -> dict[str, str]:
    return {name: value for name, value in os.environ.copy().items() if not name.startswith(_NOT_INHERITED)}


def execute(step: Step, pace: Pace | None = None) -> Outcome:
    pace = pace or Pace()
    with pace.running(step), tempfile.TemporaryDirectory(prefix=STEP_FOLDER_PREFIX) as name:
        folder = Path(name)
        programs = _lay_out(step, folder)
        env = pace.environment(step, _environment(step, programs))
        runs = []
        for command in step.commands:
            argv = _resolved(command, step, programs)
            runs.append(process.run(argv, cwd=folder, env=env, timeout=step.timeout, meanwhile=pace.meanwhile))
            if runs[-1].timed_out:
                last_words = "".join(f"\n  {line}" for line in runs[-1].output.splitlines()[-5:])
                raise FaultlabError(f"`{step.shell}` timed out after {step.timeout:g} s and was killed{last_words}")
            if runs[-1].returncode:
                break
        completed = process.Completed(
            runs[-1].returncode,
            neutral("".join(run.stdout for run in runs)),
            neutral("".join(run.stderr for run in runs)),
            sum(run.seconds for run in runs),
        )
        kept = [path for pattern in step.outputs for path in sorted(folder.glob(pattern)) if path.is_file()]
        return Outcome(completed, {path.relative_to(folder).as_posix(): _held(path) for path in kept}, _origin(step))


def _held(path: Path) -> Callable[[], bytes]:
    content = neutral_file(path.read_bytes())
    return lambda: content


def _lay_out(step: Step, folder: Path) -> list[Path]:
    """Fill the step's folder, and return the folders that hold its toolchains' programs."""
    for file in step.inputs:
        assert file.read, "needs are checked first"
        path, content = folder / file.name, file.read()
        path.parent.mkdir(parents=True, exist_ok=True)
        if sys.platform != "win32" and (is_host_executable(content) or content.startswith(b"#!")):
            _write_program(path, content)
        else:
            path.write_bytes(content)
    programs = []
    for pin in step.toolchains:
        prefix = toolchains.installed(pin)
        assert prefix, "needs are checked first"
        (folder / pin.name).symlink_to(prefix)  # so that commands, and binaries, name no path of this machine
        programs += toolchains.programs_in(prefix)
    return programs


def _write_program(path: Path, content: bytes) -> None:
    """A file that is open for writing cannot be run, and a child that another thread is starting may have it open."""
    import fcntl

    with path.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(content)
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)  # granted once every copy of the first descriptor is closed
    path.chmod(0o755)


def _environment(step: Step, programs: list[Path]) -> dict[str, str]:
    env = inherited()
    env["PATH"] = os.pathsep.join([*map(str, programs), env.get("PATH", os.defpath)])
    if _provided("python", programs):
        env = {name: value for name, value in env.items() if not name.startswith("PYTHON")} | {"PYTHONNOUSERSITE": "1"}
    return with_tools(env, _tools(step)) | {"PYTHONUNBUFFERED": "1", "LC_ALL": "C.UTF-8"} | step.env


def _resolved(command: tuple[str, ...], step: Step, programs: list[Path]) -> list[str]:
    """The command to run: `python` becomes the pinned Python or ours, and a tool's name becomes its path."""
    python = str(_provided("python", programs) or sys.executable)
    words = [python if word == "python" else word for word in command]
    if command[0] == "faultlab":
        return [sys.executable, "-m", *words]
    if command[0] in _tools(step):
        return [str(toolchains.find_tool(command[0])), *words[1:]]
    return words


def _provided(program: str, programs: list[Path]) -> Path | None:
    return next((folder / program for folder in programs if (folder / program).exists()), None)


def _tools(step: Step) -> list[str]:
    return [need for need in step.needs if need in toolchains.TOOLS]


def _origin(step: Step) -> Origin:
    versions = {tool: toolchains.tool_version(toolchains.find_tool(tool)) for tool in _tools(step)}
    needed = {"torch" if need == CPU_TORCH else need for need in step.needs}
    for package in {"torch", "triton", "cuda-bindings"} & needed:
        versions[package] = importlib.metadata.version(package)
    device = machine.gpu() if uses_gpu(step) else None
    name, driver = (device.name, device.driver) if device else (None, None)
    return Origin(datetime.date.today().isoformat(), machine.host(), name, driver, dict(sorted(versions.items())))
