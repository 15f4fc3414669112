"""When a running step has the GPU: throughout, or only from when it has imported torch."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from faultlab.capture import turns
from faultlab.capture.needs import CPU_TORCH, uses_gpu
from faultlab.capture.step import Step
from faultlab.instruments import attach, gate


class Pace:
    """For a step that the notebook runs itself: it has the GPU alone, from start to end."""

    def __init__(self, ticket: turns.Ticket | None = None) -> None:
        self.ticket = ticket or turns.Ticket()

    def running(self, step: Step) -> contextlib.AbstractContextManager[None]:
        return turns.gpu_turn(self.ticket) if uses_gpu(step) else contextlib.nullcontext()

    def environment(self, step: Step, env: dict[str, str]) -> dict[str, str]:
        return env

    def meanwhile(self) -> None:
        if self.ticket.withdrawn:
            raise turns.Withdrawn


class Beside(Pace):
    """For a step that runs beside others."""

    def environment(self, step: Step, env: dict[str, str]) -> dict[str, str]:
        """By default the idle threads of each torch would spin on every core."""
        return {"OMP_WAIT_POLICY": "passive"} | env if {"torch", CPU_TORCH} & set(step.needs) else env


class Held(Beside):
    """For a step that imports torch beside others, waits for its turn, and gives it up before Python's teardown."""

    def __init__(self, ticket: turns.Ticket, preload: Sequence[str]) -> None:
        super().__init__(ticket)
        self._preload = preload
        self._turn = contextlib.ExitStack()

    @staticmethod
    def suits(step: Step) -> bool:
        """Debuggers and `check` keep clocks of their own, and would take the wait for a hang."""
        first, *rest = step.commands[0]
        unhurried = first == "python" or (first == "faultlab" and rest[:1] in (["guard"], ["streams"], ["watch"]))
        own_clock = first == "faultlab" and "--timeout" in rest
        isolated = {"-E", "-I", "-S"} & set(rest)  # such a Python would not load the gate
        return unhurried and "torch" in step.needs and not (own_clock or isolated or step.toolchains)

    @contextlib.contextmanager
    def running(self, step: Step) -> Iterator[None]:
        with tempfile.TemporaryDirectory(prefix="faultlab-gate-") as name, self._turn:
            self._folder = Path(name)
            yield

    def environment(self, step: Step, env: dict[str, str]) -> dict[str, str]:
        return attach.booting(super().environment(step, env)) | gate.setting(self._folder, self._preload)

    def meanwhile(self) -> None:
        super().meanwhile()
        door = self._folder / gate.OPEN
        if not door.exists() and self._is_wanted():
            self._turn.enter_context(turns.gpu_turn(self.ticket))
            door.touch()
        elif door.exists() and not self._is_wanted():
            door.unlink()
            door.touch() if self._is_wanted() else self._turn.close()  # another process may just have gone through

    def _is_wanted(self) -> bool:
        return any(self._folder.glob(f"*{gate.WANTS}"))
