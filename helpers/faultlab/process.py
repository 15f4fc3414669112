"""Running a child process: with a timeout, in its own process group, and leaving nothing running afterwards."""

import contextlib
import math
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, cast

MAX_OUTPUT_BYTES = 64 << 20
_POLL_SECONDS = 0.1
_LEFTOVER_SECONDS = (
    5  # between SIGTERM and SIGKILL, for what is still running when the program has ended or had its time
)

# Once we send it a number, or its input closes because we were killed, this ends the child's group and every process
# that inherited the run's variable: torchrun and debuggers start groups of their own. Time is in tenths of a second.
_WATCHDOG = """
read -r patience || patience=$3
left() { grep -las "$2=" /proc/[0-9]*/environ | cut -d/ -f3; }
if [ "$patience" -gt 0 ]; then if [ -d /proc/self ]; then kill -TERM $(left "$@"); else kill -TERM -$1; fi; fi
while [ "$patience" -gt 0 ] && [ -n "$(left "$@")" ]; do sleep 0.1; patience=$((patience - 1)); done
kill -KILL -$1 $(left "$@")
"""


@dataclass(frozen=True)
class Completed:
    returncode: int  # negative for a signal
    stdout: str
    stderr: str
    seconds: float
    timed_out: bool = False
    interrupted: bool = False  # we were sent a signal, and passed it on

    @property
    def output(self) -> str:
        """Both streams, standard output first."""
        return "\n".join(part.rstrip("\n") for part in (self.stdout, self.stderr) if part)

    @property
    def ending(self) -> str:
        """How the process ended, in words."""
        if self.timed_out:
            return "timed out"
        if self.returncode < 0:
            return f"killed by {_LINUX_SIGNALS.get(-self.returncode, f'signal {-self.returncode}')}"
        return f"exit status {self.returncode}"


# Recordings come from Linux and must read the same on systems that number their signals differently.
_LINUX_SIGNALS = {2: "SIGINT", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}


Overseer = Callable[[int, float], "Stop | None"]  # is given the child's id and the seconds so far, ten times a second


class Stop(NamedTuple):
    signal: int
    patience: float  # the seconds to wait for the program to save and end


def seconds_in(variable: str) -> float | None:
    """None if the environment variable is not set to a number."""
    value = os.environ.get(variable, "")
    return float(value) if value.replace(".", "", 1).isdecimal() else None


def grace() -> float:
    """How long a user's program may take to end once it has been told to."""
    return 30.0 if (seconds := seconds_in("FAULTLAB_GRACE")) is None else seconds


def run(
    argv: Sequence[str | Path],
    *,
    timeout: float | None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    capture: bool = True,
    stdin: int | None = None,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
    overseer: Overseer | None = None,
    meanwhile: Callable[[], None] | None = None,
) -> Completed:
    """Run `argv` to its end, then end whatever it left running, also on a timeout or Ctrl-C, and if we are killed.

    With `capture` off it is a user's program. It has our streams, or those given, and is never simply killed: it gets
    the signals that we get, and time to save. Without an `overseer`, such a signal then raises KeyboardInterrupt.
    With it on, `meanwhile` is called ten times a second. It may raise, and the time that it takes is not counted.
    A program that cannot be started ends as it would in a shell, with status 127 or 126.
    """
    started, mark = time.monotonic(), f"FAULTLAB_RUN_{secrets.token_hex(8)}"
    with contextlib.ExitStack() as stack:
        if capture:  # files, unlike pipes, cannot fill up or be held open by a grandchild
            stdin, stdout, stderr = subprocess.DEVNULL, *(stack.enter_context(tempfile.TemporaryFile()) for _ in "12")
        starting = stack.enter_context(contextlib.ExitStack())  # a signal waits until the child has its watchdog
        signals = (starting if capture else stack).enter_context(_noting_signals())
        try:
            child = subprocess.Popen(
                [str(word) for word in argv],
                cwd=cwd,
                env={**(os.environ if env is None else env), mark: "1"},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            status = 127 if isinstance(error, FileNotFoundError) else 126
            return Completed(status, "", f"cannot run {argv[0]}: {error.strerror}\n", 0.0)
        watchdog = _watchdog(child.pid, mark, 0 if capture else grace())
        timed_out = False
        try:
            if capture:
                starting.close()
                while signals:
                    signal.raise_signal(signals.pop())
                started += _wait(child, timeout, meanwhile)
            else:
                _oversee(child, timeout, signals, overseer)
        except subprocess.TimeoutExpired:
            timed_out = True
        finally:
            _end_all(child, watchdog, at_once=capture)
        if signals and not overseer:
            raise KeyboardInterrupt
        out, err = (_text(cast(IO[bytes], stream)) if capture else "" for stream in (stdout, stderr))
        return Completed(child.returncode, out, err, time.monotonic() - started, timed_out, bool(signals))


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Collect SIGINT, SIGTERM and SIGHUP in a list instead of acting on them.

    A signal that was ignored at our start, as under nohup, stays ignored. SIGINT is always caught, as a child would
    inherit its being ignored and we stop programs with it.
    """
    noted: list[int] = []
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    with contextlib.ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, lambda number, _: noted.append(number)))
        yield noted


def _wait(child: subprocess.Popen[bytes], timeout: float | None, meanwhile: Callable[[], None] | None) -> float:
    """Wait for the child to end, and return the seconds that `meanwhile` took."""
    deadline, paused = time.monotonic() + (math.inf if timeout is None else timeout), 0.0
    while meanwhile and time.monotonic() < deadline + paused:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_SECONDS)
            return paused
        called = time.monotonic()
        meanwhile()
        paused += time.monotonic() - called
    child.wait(0 if meanwhile else timeout)
    return paused


def _oversee(
    child: subprocess.Popen[bytes], timeout: float | None, signals: list[int], overseer: Overseer | None
) -> None:
    started, stop, late = time.monotonic(), None, False
    while stop is None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_SECONDS)
        seconds = time.monotonic() - started
        stop = overseer(child.pid, seconds) if overseer else None
        if child.poll() is not None:
            return
        if signals:  # whoever pressed Ctrl-C decides how long saving may take, by pressing it again
            stop = Stop(signals[0], math.inf if signals[0] == signal.SIGINT and sys.stderr.isatty() else grace())
        elif late := timeout is not None and seconds > timeout:
            stop = Stop(signal.SIGINT, grace())
    with contextlib.suppress(ProcessLookupError, PermissionError):
        child.terminate() if sys.platform == "win32" else os.killpg(child.pid, stop.signal)
    told, already, said = time.monotonic(), len(signals), False
    while _group_lives(child) and time.monotonic() < told + stop.patience and len(signals) == already:
        time.sleep(_POLL_SECONDS)
        if not said and (said := time.monotonic() > told + 3):
            with contextlib.suppress(OSError):  # after SIGHUP there may be no terminal
                print("faultlab: waiting for the program to end; Ctrl-C hurries it", file=sys.stderr, flush=True)
    if late:
        raise subprocess.TimeoutExpired(child.args, timeout or 0)


def _group_lives(child: subprocess.Popen[bytes]) -> bool:
    """Whether any process of the child's group still runs. A wrapper may end while its program is still saving."""
    import psutil

    if child.poll() is None:
        return True
    for other in psutil.process_iter() if sys.platform != "win32" else ():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getpgid(other.pid) == child.pid and other.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def _watchdog(group: int, mark: str, patience: float) -> subprocess.Popen[bytes] | None:
    if sys.platform == "win32":
        return None
    return subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "faultlab-watchdog", str(group), mark, str(round(10 * patience))],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
        start_new_session=True,
    )


def kill_descendants(pid: int) -> None:
    """Kill all of a process's descendants, also those in other process groups, as a debugger's or torchrun's are."""
    import psutil

    with contextlib.suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                descendant.kill()


def _end_all(child: subprocess.Popen[bytes], watchdog: subprocess.Popen[bytes] | None, *, at_once: bool) -> None:
    if child.poll() is None and (at_once or watchdog is None):
        kill_descendants(child.pid)
        child.kill()
    if watchdog:
        watchdog.communicate(b"0\n" if at_once else b"%d\n" % (10 * min(grace(), _LEFTOVER_SECONDS)))
    child.wait()


def _text(stream: IO[bytes]) -> str:
    """The stream's text. Beyond MAX_OUTPUT_BYTES, only its start and its end."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    if size <= MAX_OUTPUT_BYTES:
        return stream.read().decode(errors="replace")
    head = stream.read(MAX_OUTPUT_BYTES // 2).decode(errors="replace")
    stream.seek(-MAX_OUTPUT_BYTES // 2, os.SEEK_END)
    return f"{head}\n[{size - MAX_OUTPUT_BYTES} bytes left out]\n{stream.read().decode(errors='replace')}"
