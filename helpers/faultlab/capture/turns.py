"""Taking turns on a GPU: among all the users of one machine, and among the steps that one notebook has started."""

import contextlib
import math
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from faultlab.errors import BadInput

VARIABLE = "FAULTLAB_GPU_TURNS"  # the folder for the locks, or "off"
_SHARED_FOLDER = "/tmp"  # TMPDIR may be each user's own
_POLL_SECONDS = 0.02
WANTED = -1  # the place in the queue of a step that the notebook is waiting for


class Withdrawn(Exception):
    """Nobody wants the step's result any more."""


@dataclass(eq=False)
class Ticket:
    """One step's request for the GPU. Another thread may change its place, or withdraw it."""

    place: int = WANTED
    company: int = 1  # how many of this process's steps may be on the GPU with it, itself included
    quiet: bool = False  # its thread belongs to no cell, so must print nothing
    withdrawn: bool = False
    kept_out: bool = False  # by another process


class _Queue:
    """The tickets of this process. It holds the machine's lock while any of them has the GPU."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[Ticket] = []
        self._holders: list[Ticket] = []
        self._lock: int | None = None
        self._unlocked_at = -math.inf

    def enter(self, ticket: Ticket) -> None:
        with self._changed:
            self._waiting.append(ticket)
            try:
                while not (self._is_next(ticket) and (self._holders or self._take_lock(ticket))):
                    self._changed.wait(_POLL_SECONDS)
                    if ticket.withdrawn:
                        raise Withdrawn
                self._holders.append(ticket)
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()

    def leave(self, ticket: Ticket) -> None:
        with self._changed:
            if ticket in self._holders:
                self._holders.remove(ticket)
            if not self._holders and self._lock is not None:
                os.close(self._lock)
                self._lock, self._unlocked_at = None, time.monotonic()
            self._changed.notify_all()

    def _is_next(self, ticket: Ticket) -> bool:
        has_room = all(len(self._holders) < each.company for each in [*self._holders, ticket])
        return has_room and ticket is min(self._waiting, key=lambda each: each.place)

    def _take_lock(self, ticket: Ticket) -> bool:
        folder = os.environ.get(VARIABLE) or _SHARED_FOLDER
        if folder == "off":
            return True
        if time.monotonic() < self._unlocked_at + 2 * _POLL_SECONDS:  # so that a process that was waiting goes first
            return False
        import fcntl

        device = re.sub(r"[^\w-]", "_", os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0].strip() or "0")
        lock = _opened(Path(folder, f"faultlab-gpu-{device}.lock"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            if not ticket.kept_out and not ticket.quiet:
                say_waiting()
            ticket.kept_out = True
            return False
        self._lock, ticket.kept_out = lock, False
        return True


_queue = _Queue()


@contextlib.contextmanager
def gpu_turn(ticket: Ticket | None = None) -> Iterator[None]:
    """Hold the first visible GPU, by default alone. The system frees it if this process dies."""
    ticket = ticket or Ticket()
    try:
        _queue.enter(ticket)
        yield
    finally:
        _queue.leave(ticket)


def say_waiting() -> None:
    print("Waiting for the GPU: another notebook is running a step on it.", file=sys.stderr, flush=True)


def _opened(path: Path) -> int:
    """Open a lock file read-only, which works for another user's file too. filelock would need to write."""
    try:
        with contextlib.suppress(FileExistsError):
            made = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
            os.fchmod(made, 0o444)
            return made
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise BadInput(
            f"cannot take a turn on the GPU: {path}: {error.strerror}. Set {VARIABLE} to a shared folder, or to off"
        ) from error
