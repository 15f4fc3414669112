"""`Lab`, through which a notebook runs every experiment."""

import ast
import shlex
from typing import Any, NoReturn

from faultlab.capture.session import EvidenceSession, Session, chosen_mode
from faultlab.casebook import find_casebook, parameters
from faultlab.casebook.home import choose_from
from faultlab.errors import BadInput, FaultlabError
from faultlab.lab import kernel, study
from faultlab.lab.bench import Bench, Trial
from faultlab.lab.debuggers import Debuggers
from faultlab.lab.instruments import Instruments
from faultlab.lab.tracing import Tracing
from faultlab.show import steps as shown
from faultlab.show.display import Display
from faultlab.show.feedback import remark
from faultlab.workshop import cells, solutions
from faultlab.workshop.fix import Fix
from faultlab.workshop.predictions import prediction
from faultlab.workshop.task import Task


class Lab(Debuggers, Instruments, Tracing):
    """The experiments of one case.

    mode: "live", "replay", "auto" or "record"; if empty, FAULTLAB_MODE, else "auto"
    expect: the verdict that passes: "bug", "clean" or "any"
    """

    def __init__(self, case: str, *, mode: str = "", expect: str = "bug") -> None:
        casebook = find_casebook()
        super().__init__(Session(casebook.case(case), chosen_mode(mode)))
        self._expect = parameters.checked(self._session.case, {"expect": expect})["expect"]
        if self._session.mode == "record":
            casebook.require_writable()
        if shell := kernel.shell():
            cells.register_magic(shell)
            kernel.Brake.install()

    def check_parameters(self, notebook: dict[str, Any]) -> None:
        """Check the parameters among the notebook's `globals()`, and give them their proper types in place.

        papermill passes `false` as text and `12.8` as a number, and only warns about a misspelled name.
        """
        case = self._session.case
        injected = _injected_names(notebook.get("In", []))
        names = [*injected, *(name for name in case.parameters if name in notebook)]
        values = parameters.checked(case, {name: notebook[name] for name in names})
        notebook.update(values)
        self._session.values = {name: value for name, value in values.items() if name in case.parameters}
        changed = [word for name in injected if name in case.parameters for word in ("-p", name, str(notebook[name]))]
        self._session.setup_command = shlex.join(["faultlab", "setup", case.name, *changed])
        self._session.run_ahead(attended=kernel.is_attended())

    def predict(self, name: str, choice: object = "") -> Display:
        """Show whether `choice` is the answer to the prediction `name`. With no choice, show how to make one."""
        session = self._session
        return prediction(session.case.folder, name).check(choice, at_defaults=not session.changed)

    def task(self, name: str, *, hidden: bool = False) -> Any:
        """The task that the function `name` makes, from `study/tasks.py` or, with `hidden`, `solution/hidden.py`."""
        case = self._session.case
        module = study.load(case, "hidden", folder=solutions.FOLDER) if hidden else self.study("tasks")
        makers = study.functions(module)
        if name not in makers:
            raise BadInput(f"{case.name} has no task {name!r}. {choose_from(name, list(makers))}")
        task = makers[name](Bench(EvidenceSession(self._session)))
        if not isinstance(task, Task):
            raise BadInput(f"{name} in {module.__file__} must return an Analysis or a Fix")
        task.bind(name, self._session)
        if isinstance(task, Fix):
            task.open_trial = Trial
        return task

    def verdict(self, reproduced: bool, because: str) -> None:
        """Say whether the bug happened, and fail if that is not what was expected. With no bug, stop the notebook.

        For a person in Jupyter, who has just applied a fix, a missing bug is no failure.
        """
        word = "reproduced" if reproduced else "not reproduced"
        shown.verdict(word, because).show()
        if self._expect == ("clean" if reproduced else "bug") and (reproduced or not kernel.is_attended()):
            raise FaultlabError(f"the bug was {word}, but `expect` is {self._expect!r}. To accept either, use 'any'.")
        if not reproduced:
            self.stop("There is no bug to follow.")

    def stop(self, because: str) -> NoReturn:
        """End the notebook after its verdict, when the remaining cells do not apply to these parameters."""
        shown.stopped(because).show()
        if kernel.is_attended() and (defaults := self._session.changed):
            remark(
                f"To go on, set {parameters.typed(defaults)} in the parameters cell, and run all cells again."
            ).show()
        kernel.stop()


def _injected_names(sources: list[str]) -> list[str]:
    """The parameters that papermill injected, without the PAPERMILL_* names that `--inject-paths` adds."""
    injected = [cell for cell in sources if cell.startswith("# Parameters\n")]
    statements = ast.parse(injected[-1]).body if injected else []
    names = [ast.unparse(node.targets[0]) for node in statements if isinstance(node, ast.Assign)]
    return [name for name in names if not name.startswith("PAPERMILL_")]
