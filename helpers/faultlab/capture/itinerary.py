"""A case's itinerary: the steps of its notebook's default run, in order, so that they can be started early.

It is only a forecast. A step's result is used only if the notebook asks for a step with the very same key.
"""

import json
import os
import shlex
from pathlib import Path
from typing import Any

from faultlab import toolchains
from faultlab.capture import planning
from faultlab.capture.step import INSTRUMENT_VERSIONS, File, Step
from faultlab.casebook import Case
from faultlab.errors import BadInput

FILE = "itinerary.jsonl"
FORMAT = "faultlab-itinerary"
VERSION = 1
VARIABLE = "FAULTLAB_ITINERARY"  # a file in which the running notebook is to write one


def note(case: Case, step: Step) -> None:
    if step.is_build or not (name := os.environ.get(VARIABLE)):
        return
    line = {
        "label": step.label,
        "command": shlex.join(step.commands[0]),
        "env": step.env,
        "toolchains": [pin.name for pin in step.toolchains],
        "instruments": step.instruments,
        "outputs": step.outputs,
        "needs": step.needs,
        "timeout": step.timeout,
        "inputs": {file.name: _described(case, file) for file in step.inputs},
    }
    with Path(name).open("a", encoding="utf-8", newline="\n") as file:
        if not file.tell():
            print(json.dumps({"format": FORMAT, "version": VERSION}), file=file)
        print(json.dumps({key: value for key, value in line.items() if value}), file=file)


def read(case: Case) -> list[Step]:
    """The steps. An input that another step makes has its identity, which is KEY/FILE, and nothing to read yet."""
    path = case.folder / FILE
    try:
        header, *lines = map(json.loads, path.read_bytes().splitlines())
        if header["format"] != FORMAT:
            raise ValueError("it is something else")
        if header["version"] > VERSION:
            raise BadInput(f"{path} has format version {header['version']}; upgrade Faultlab to read it")
        return [step for line in lines if (step := _step(case, line))]
    except FileNotFoundError:
        return []
    except BadInput:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadInput(f"{path} is damaged. Delete it, or run `faultlab prune {case.name}` to write it anew") from error


def _described(case: Case, file: File) -> dict[str, str]:
    if file.maker:
        return {"made": file.identity}
    content, own = (file.read or bytes)(), case.folder / file.name
    return {} if own.is_file() and own.read_bytes() == content else {"text": content.decode()}


def _step(case: Case, line: dict[str, Any]) -> Step | None:
    """None if it names a file, a toolchain or an instrument that is no longer there."""
    try:
        step = Step(
            line["label"],
            (tuple(shlex.split(line["command"])),),
            tuple(_file(case, name, described) for name, described in line.get("inputs", {}).items()),
            dict(line.get("env", {})),
            tuple(toolchains.load(name, case.pin_folders) for name in line.get("toolchains", ())),
            instruments=tuple(line.get("instruments", ())),
            outputs=tuple(line.get("outputs", ())),
            needs=tuple(line.get("needs", ())),
            timeout=float(line["timeout"]),
        )
    except BadInput:
        return None
    return step if set(step.instruments) <= set(INSTRUMENT_VERSIONS) else None


def _file(case: Case, name: str, described: dict[str, str]) -> File:
    if Path(name).anchor or ".." in Path(name).parts:
        raise ValueError(f"{name!r} is outside the step's folder")
    if "made" in described:
        return File(name, described["made"], None)
    return File.of(name, described["text"].encode()) if "text" in described else planning.source(case, name)
