"""One case, as its `case.toml` declares it."""

import tomllib
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar, get_origin

from faultlab.errors import BadInput

CASE_FILE = "case.toml"
FORMAT = "faultlab-case"
VERSION = 1
ROLES = ("case", "primer", "mystery", "homework")

Value = str | int | float | bool


@dataclass(frozen=True)
class Program:
    """The needs, toolchains and inputs that a step gets whenever its command names this file."""

    needs: list[str] = field(default_factory=list)
    toolchains: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)  # other files of the case that it reads


@dataclass(frozen=True)
class Build:
    """A step whose result depends only on its options, so that it can be made ahead of time with no GPU."""

    commands: list[str]
    outputs: list[str] = field(default_factory=list)
    toolchains: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)  # other builds, made with the same options
    instruments: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Value] = field(default_factory=dict)
    variants: list[dict[str, Value]] = field(default_factory=lambda: [{}])  # the options that `setup` builds
    may_fail: bool = False
    timeout: int = 600


@dataclass(frozen=True)
class Limits:
    """The values that a notebook parameter may take."""

    type: str = ""  # "bool" or "float"; choices and integer limits need none
    choices: list[Value] = field(default_factory=list)
    toolchain: str = ""  # the choices are the pinned versions of this toolchain
    min: float | None = None
    max: float | None = None
    default: Value | None = None  # as in the `parameters` cell, which a reader may edit and save


@dataclass(frozen=True)
class Ahead:
    """How the steps of the default run may be started before their cells."""

    alone: list[str] = field(default_factory=list)  # the kinds of step that must have the GPU to themselves
    preload: list[str] = field(default_factory=list)  # modules that those import in any case, after torch


@dataclass(frozen=True)
class Case:
    root: Path
    name: str
    title: str
    notebook: Path
    role: str = "case"
    fidelity: str = ""
    needs: str = ""  # in words, for a fully live run
    teaches: list[str] = field(default_factory=list)
    signs: dict[str, list[str]] = field(default_factory=dict)  # for a kind, words in a finding that point to this case
    tools: list[str] = field(default_factory=list)  # debuggers that `setup` should provide
    parameters: dict[str, Limits] = field(default_factory=dict)
    recorded: list[dict[str, Value]] = field(default_factory=list)  # parameter sets, besides the defaults
    programs: dict[str, Program] = field(default_factory=dict)
    builds: dict[str, Build] = field(default_factory=dict)
    ahead: Ahead | None = None

    @property
    def folder(self) -> Path:
        return self.root / "casestudies" / self.name

    @property
    def data(self) -> Path:
        return self.root / "data" / self.name

    @property
    def learners_notebook(self) -> Path:
        """A mystery declares its worked solution, `solutions/NAME.ipynb`. The learner's is one folder up."""
        worked = self.notebook.parent.name == "solutions"
        return self.notebook.parents[1] / self.notebook.name if worked else self.notebook

    @property
    def pin_folders(self) -> list[Path]:
        return [self.folder / "toolchains"]


def read_case(root: Path, name: str) -> Case:
    path = root / "casestudies" / name / CASE_FILE
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if data.pop("format", None) != FORMAT or data.pop("version", None) != VERSION:
            raise ValueError(f'this Faultlab reads format = "{FORMAT}" with version = {VERSION}')
        for table, kind in ("parameters", Limits), ("programs", Program), ("builds", Build):
            entries = data.get(table, {}).items()
            data[table] = {key: _make(kind, entry, f"{table}.{key}") for key, entry in entries}
        if "ahead" in data:
            data["ahead"] = _make(Ahead, data["ahead"], "ahead")
        if "notebook" in data:
            data["notebook"] = root / "notebooks" / data["notebook"]
        case = _make(Case, data | {"root": root, "name": name}, "the top level")
        if case.role not in ROLES:
            raise ValueError(f"role must be one of {', '.join(ROLES)}")
        if not all(isinstance(words, list) and all(isinstance(w, str) for w in words) for words in case.signs.values()):
            raise ValueError("each entry of signs must be a list of strings")
        return case
    except (ValueError, TypeError, AttributeError) as error:
        raise BadInput(f"{path}: {error}") from error


T = TypeVar("T")


def _make(kind: type[T], entries: dict[str, Any], where: str) -> T:
    known = {each.name: each for each in fields(kind)}  # type: ignore[arg-type]
    for key, value in entries.items():
        if key not in known:
            raise ValueError(f"{where} has an unknown key, {key!r}")
        declared = known[key].type
        expected = get_origin(declared) or declared
        if expected in (list, dict, str, bool, int) and not isinstance(value, expected):
            raise ValueError(f"{key!r} in {where} must be of type {expected.__name__}")
    for key, each in known.items():
        if key not in entries and each.default is MISSING and each.default_factory is MISSING:
            raise ValueError(f"{where} lacks {key!r}")
    return kind(**entries)
