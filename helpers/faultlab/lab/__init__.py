"""The notebook's front: every experiment is a method of `Lab`."""

import ast
import importlib
import shlex
import sys
import warnings
from types import ModuleType
from typing import Any, NoReturn

from faultlab.capture.session import Session, chosen_mode
from faultlab.casebook import find_casebook, parameters
from faultlab.errors import BadInput, FaultlabError
from faultlab.lab.debuggers import Debuggers
from faultlab.lab.instruments import Instruments
from faultlab.lab.tracing import Tracing
from faultlab.show import steps as shown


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

    def check_parameters(self, notebook: dict[str, Any]) -> None:
        """Check the parameters among the notebook's `globals()`, and give them their proper types in place.

        papermill passes `false` as text and `12.8` as a number, and only warns about a misspelled name.
        """
        case = self._session.case
        injected = _injected_names(notebook.get("In", []))
        names = [*injected, *(name for name in case.parameters if name in notebook)]
        notebook.update(parameters.checked(case, {name: notebook[name] for name in names}))
        changed = [word for name in injected if name in case.parameters for word in ("-p", name, str(notebook[name]))]
        self._session.setup_command = shlex.join(["faultlab", "setup", case.name, *changed])

    def study(self, name: str) -> ModuleType:
        """A module of the case's own `study` folder, which holds its figures, exercises and analysis."""
        folder = self._session.case.folder / "study"
        if not (folder / f"{name}.py").is_file():
            raise BadInput(f"there is no {name}.py in {folder}")
        package = f"faultlab_study_{self._session.case.name}"
        sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(folder)]
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # the casebook may be an installed one
        try:
            return importlib.import_module(f"{package}.{name}")
        finally:
            sys.dont_write_bytecode = before

    def verdict(self, reproduced: bool, because: str) -> None:
        """Say whether the bug happened, and fail if that is not what was expected. With no bug, stop the notebook."""
        word = "reproduced" if reproduced else "not reproduced"
        shown.verdict(word, because).show()
        if self._expect == ("clean" if reproduced else "bug"):
            raise FaultlabError(f"the bug was {word}, but `expect` is {self._expect!r}. To accept either, use 'any'.")
        if not reproduced:
            self.stop("There is no bug to follow.")

    def stop(self, because: str) -> NoReturn:
        """End the notebook after its verdict, where these parameters leave nothing for the rest to work on."""
        shown.stopped(because).show()
        warnings.filterwarnings("ignore", "To exit: use")
        raise SystemExit(0)  # the one early stop that papermill passes


def _injected_names(cells: list[str]) -> list[str]:
    """The names that papermill's cell assigned, but for its own, which `--inject-paths` adds."""
    injected = [cell for cell in cells if cell.startswith("# Parameters\n")]
    statements = ast.parse(injected[-1]).body if injected else []
    names = [ast.unparse(node.targets[0]) for node in statements if isinstance(node, ast.Assign)]
    return [name for name in names if not name.startswith("PAPERMILL_")]
