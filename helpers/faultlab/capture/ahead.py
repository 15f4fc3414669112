"""Running a notebook's later steps before their cells ask for them, side by side, each as the process it would be."""

import atexit
import os
import sys
import threading
from dataclasses import replace

from faultlab.capture import itinerary, machine, turns
from faultlab.capture.execute import execute, inherited
from faultlab.capture.needs import lacking, uses_gpu
from faultlab.capture.outcome import Outcome
from faultlab.capture.pacing import Beside, Held, Pace
from faultlab.capture.step import File, Step
from faultlab.capture.store import Store
from faultlab.casebook.case import Ahead, Case
from faultlab.errors import BadInput

VARIABLE = "FAULTLAB_AHEAD"  # how many steps may run at once
OFF = {VARIABLE: "1"}
_ATTENDED_REACH = 2  # how many steps beyond a person's cell are started
_MEMORY_FOR_EACH = 4 << 30  # on the host, and on the GPU


def width() -> int:
    """How many steps may run at once."""
    if value := os.environ.get(VARIABLE):
        if not value.isdecimal():
            raise BadInput(f"{VARIABLE} is how many steps may run at once, and cannot be {value!r}")
        return int(value)
    return min(machine.cores() * 3 // 4, machine.free_memory() // _MEMORY_FOR_EACH)


class _Early:
    """One step of the itinerary, and what has come of it."""

    def __init__(self, place: int, step: Step) -> None:
        self.step, self.key = step, step.key
        self.ticket = turns.Ticket(place, quiet=True)
        self.makers: list[_Early] = []  # of its inputs
        self.env: dict[str, str] = {}
        self.is_queued = self.is_taken = False
        self.thread: threading.Thread | None = None
        self.done = threading.Event()
        self.outcome: Outcome | None = None
        self.error: Exception | None = None


class Runner:
    def __init__(self, steps: list[Step], rules: Ahead, builds: Store, *, at_once: int, reach: int) -> None:
        self._steps = [_Early(place, step) for place, step in enumerate(steps)]
        self._rules, self._builds, self._at_once, self._reach = rules, builds, at_once, reach
        self._lock = threading.Lock()

    def take(self, step: Step) -> Outcome | None:
        """Start the steps that follow this one, and wait for its outcome. None if the caller must run it.

        An outcome is given once, so a cell that is run again runs its step again.
        """
        key = step.key
        early = next((each for each in self._steps if each.key == key and not each.is_taken), None)
        if early is None or early.ticket.withdrawn:
            return None
        place = self._steps.index(early)
        try:
            for later in self._steps[place : place + 1 + self._reach]:
                self._queue(later, step.inputs)
            early.is_taken = True
            if not early.is_queued:
                return None
            self._wait_for(early)
        except KeyboardInterrupt:
            self.stop()
            raise
        if early.env != inherited() or not _is_same(early.step, step):
            return None
        if early.error:
            raise early.error
        return early.outcome

    def stop(self) -> None:
        """End every step that is running, and start no more."""
        with self._lock:
            for each in self._steps:
                each.ticket.withdrawn = True
        for each in self._steps:
            if each.thread and each.thread.ident:
                each.done.wait()

    def _queue(self, early: _Early, in_hand: tuple[File, ...]) -> None:
        """Queue the step if it can run here, and each input is in hand, is built, or will come from a queued step."""
        if early.is_queued or early.is_taken:
            return
        readers = {file.identity: file.read for file in in_hand}
        inputs = tuple(replace(file, read=file.read or readers.get(file.identity)) for file in early.step.inputs)
        before = {each.key: each for each in self._steps[: self._steps.index(early)] if each.is_queued}
        made_by = {file.identity.partition("/")[0] for file in inputs if file.read is None}
        built = {key: self._builds.load(key) for key in made_by - before.keys()}
        if not all(built.values()) or lacking(replace(early.step, inputs=()), ""):
            return
        early.step = _supplied(replace(early.step, inputs=inputs), built)
        early.makers = [before[key] for key in made_by & before.keys()]
        early.is_queued = True

    def _wait_for(self, early: _Early) -> None:
        early.ticket.place, told = turns.WANTED, False
        self._start_what_can()
        while not early.done.wait(0.1):
            if not told and (told := early.ticket.kept_out):
                turns.say_waiting()

    def _start_what_can(self) -> None:
        with self._lock:
            running = sum(not each.done.is_set() for each in self._steps if each.thread)
            for each in self._steps:
                is_ready = each.is_queued and all(maker.done.is_set() for maker in each.makers)
                has_room = running < self._at_once or each.ticket.place == turns.WANTED
                if is_ready and has_room and not (each.thread or each.ticket.withdrawn):
                    each.thread = threading.Thread(target=self._run, args=(each,), name="faultlab-ahead", daemon=True)
                    each.thread.start()
                    running += 1

    def _run(self, early: _Early) -> None:
        try:
            early.env = inherited()
            early.step = _supplied(early.step, {maker.key: maker.outcome for maker in early.makers})
            if all(file.read for file in early.step.inputs):
                early.outcome = execute(early.step, self._pace(early.step, early.ticket))
        except turns.Withdrawn:
            pass
        except Exception as error:  # the cell that asks for the step raises it
            early.error = error
        finally:
            early.done.set()
            self._start_what_can()

    def _pace(self, step: Step, ticket: turns.Ticket) -> Pace:
        device = machine.gpu() if uses_gpu(step) else None
        if device and step.label in self._rules.alone:
            return Held(ticket, self._rules.preload) if Held.suits(step) else Beside(ticket)
        # cuda-gdb can hang for ever as it steps over a breakpoint, if other programs are on the GPU.
        if device and not device.exclusive and "cuda-gdb-attaches" not in step.needs:
            ticket.company = max(1, device.memory // _MEMORY_FOR_EACH)
        return Beside(ticket)


def _supplied(step: Step, made: dict[str, Outcome | None]) -> Step:
    """The step, with those of its inputs that these steps made."""

    def supplied(file: File) -> File:
        key, _, name = file.identity.partition("/")
        return replace(file, read=outcome.files.get(name)) if (outcome := made.get(key)) else file

    return replace(step, inputs=tuple(map(supplied, step.inputs)))


def _is_same(ran: Step, wanted: Step) -> bool:
    """Compare what the key leaves out. An input's bytes differ if the step that made it has since been run again."""
    contents = [{file.name: file.read and file.read() for file in step.inputs} for step in (ran, wanted)]
    return (ran.needs, ran.timeout, contents[0]) == (wanted.needs, wanted.timeout, contents[1])


_runners: list[Runner] = []


def runner_for(case: Case, builds: Store, *, attended: bool) -> Runner | None:
    """None if the case or this machine does not allow steps to run side by side."""
    if sys.platform != "linux" or case.ahead is None or (at_once := width()) < 2:
        return None
    steps = itinerary.read(case)
    reach = _ATTENDED_REACH if attended else len(steps)
    _runners.append(Runner(steps, case.ahead, builds, at_once=at_once, reach=reach))
    return _runners[-1]


@atexit.register
def stop() -> None:
    """End whatever this process has started ahead."""
    while _runners:
        _runners.pop().stop()
