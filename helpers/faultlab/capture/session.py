"""The four modes: whether a step runs here or is replayed, and whether it is saved."""

import os
import time
from dataclasses import replace

from faultlab import toolchains
from faultlab.capture import ahead, itinerary, ledger
from faultlab.capture.earlier import earlier_keys
from faultlab.capture.execute import execute
from faultlab.capture.needs import Lack, explained, lacking, uses_gpu
from faultlab.capture.outcome import Outcome
from faultlab.capture.step import Step
from faultlab.capture.store import Store
from faultlab.capture.unrecorded import brief, problem
from faultlab.casebook import Case, parameters
from faultlab.casebook.case import Value
from faultlab.casebook.parameters import MODES
from faultlab.errors import BadInput, FaultlabError, Inconclusive

ONLY_MISSING = "FAULTLAB_RECORD_MISSING"  # if set, mode record leaves alone what is recorded already


def chosen_mode(mode: str | None) -> str:
    mode = mode or os.environ.get("FAULTLAB_MODE") or "auto"
    if mode not in MODES:
        raise BadInput(f"the mode must be one of {', '.join(MODES)}, not {mode!r}")
    return mode


def recordings(case: Case) -> Store:
    return Store(case.data, "Restore it (with `git checkout data`, say), or record it again.")


def built_here() -> Store:
    return Store(toolchains.cache_dir() / "builds", "Delete it, and it will be built again.", keeps_executables=True)


def build(step: Step, *, may_fail: bool) -> Outcome:
    """Make a build, and cache it unless it failed where it should not."""
    outcome = execute(step)
    missing = [name for name in step.outputs if name not in outcome.files]
    if not may_fail and (outcome.completed.returncode or missing):
        how = outcome.completed.ending if outcome.completed.returncode else f"it made no {missing[0]}"
        last_words = "".join(f"\n  {line}" for line in outcome.completed.output.splitlines()[-15:])
        raise FaultlabError(f"the build `{step.shell}` failed ({how}){last_words}")
    built_here().save(step, outcome)
    return outcome


class Session:
    def __init__(self, case: Case, mode: str) -> None:
        self.case = case
        self.mode = mode
        self.setup_command = f"faultlab setup {case.name}"
        self.values: dict[str, Value] = {}  # the notebook's parameters, once they have been checked
        self._ahead: ahead.Runner | None = None
        self._only_missing = bool(os.environ.get(ONLY_MISSING))
        self._saved: set[str] = set()

    @property
    def changed(self) -> dict[str, Value]:
        """The defaults of the parameters that have other values."""
        defaults = parameters.defaults(self.case) if self.values else {}
        return {name: default for name, default in defaults.items() if self.values.get(name, default) != default}

    def run_ahead(self, *, attended: bool) -> None:
        """From now on, start the itinerary's later steps whenever one of its steps is asked for.

        A person may never run the later cells, so with `attended` only the next few are started.
        """
        ahead.stop()
        usual = self.case.ahead and self.mode in ("auto", "live") and not self.changed
        self._ahead = ahead.runner_for(self.case, built_here(), attended=attended) if usual else None

    def perform(self, step: Step, *, may_fail: bool = False) -> Outcome:
        if not isinstance(self, EvidenceSession):
            itinerary.note(self.case, step)
        asked = time.monotonic()
        outcome = (self._ahead and self._ahead.take(step)) or self._outcome(step, may_fail)
        times = outcome.completed.seconds, time.monotonic() - asked
        ledger.note(
            ledger.Entry(outcome.key or step.key, outcome.live, uses_gpu(step), outcome.reason, step.shell, *times)
        )
        return outcome

    def _outcome(self, step: Step, may_fail: bool) -> Outcome:
        if self.mode == "replay":
            return self._replay(step, None)
        recorded = self.mode == "record" and self._only_missing and step.key in recordings(self.case).entries()
        outcome = built_here().load(step.key) if step.is_build else None
        if outcome is None:
            if recorded and not step.is_build:  # a build is made all the same, since a new step may run it
                return self._replay(step, Lack("it is recorded already"))
            if lack := lacking(step, self.setup_command):
                if self.mode == "live":
                    raise Inconclusive(f"`{brief(step)}` cannot run live, as {explained(lack)} Or use mode auto.")
                return self._replay(step, lack)
            outcome = build(step, may_fail=may_fail) if step.is_build else execute(step)
        if self.mode == "record" and not recorded:
            self._record(step, outcome)
        return outcome

    def _record(self, step: Step, outcome: Outcome) -> None:
        store = recordings(self.case)
        store.save(step, outcome)
        self._saved.add(step.key)
        for key in earlier_keys(step).keys() & set(store.entries()):
            store.delete(key)

    def _recorded(self, step: Step) -> Outcome | None:
        """The step's recording, or failing that, one that an earlier version of its instruments made."""
        store = recordings(self.case)
        if outcome := store.load(step.key):
            return replace(outcome, live=False)
        for key, outdated in earlier_keys(step).items():
            if outcome := store.load(key):
                return replace(outcome, live=False, key=key, outdated=outdated)
        return None

    def _replay(self, step: Step, lack: Lack | None) -> Outcome:
        if outcome := self._recorded(step):
            return replace(outcome, reason=lack.what if lack else None)
        cause = problem(self.case, step, recordings(self.case).manifests(), self.values)
        if lack:
            raise Inconclusive(f"{cause}\nIt cannot run live, as {explained(lack)}")
        needs = [need for need in step.needs if need != "gpu"]
        wanted = [*["an NVIDIA GPU"] * uses_gpu(step), *needs, *(pin.name for pin in step.toolchains)]
        raise Inconclusive(
            f"{cause}\nTo run it live, use mode auto on a machine with: {', '.join(wanted) or 'Linux'} "
            f"(see `{self.setup_command}`)."
        )


class EvidenceSession(Session):
    """Runs the steps that make a task's examples. It prefers recordings, so that every learner gets the same ones."""

    def __init__(self, notebook: Session) -> None:
        super().__init__(notebook.case, notebook.mode)
        self._saved = notebook._saved

    def perform(self, step: Step, *, may_fail: bool = False) -> Outcome:
        if self.mode == "replay" or (self.mode == "record" and (step.is_build or step.key not in self._saved)):
            return super().perform(step, may_fail=may_fail)
        return self._recorded(step) or super().perform(step, may_fail=may_fail)
