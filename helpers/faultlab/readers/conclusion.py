"""The findings that `--json` prints, and that the notebooks of `explain` and `check` keep beside them."""

import json
import types
import typing
from dataclasses import fields, is_dataclass
from typing import Any

from faultlab.errors import BadInput
from faultlab.evidence.conclusion import FORMAT, VERSION, Conclusion
from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Unchecked

STAGE_KEYS = {"stage": str, "result": str, "runs": int, "seconds": int | float}


def read_conclusion(content: bytes | str, name: str) -> Conclusion:
    try:
        data = json.loads(content)
        if data.get("format", FORMAT) != FORMAT:  # the instruments' commands name none
            raise ValueError(f"its format is {data['format']!r}")
        version = data["schema"]
        if version <= VERSION:
            conclusion = Conclusion(
                tuple(map(Finding.from_json, data["findings"])),
                tuple(Unchecked(item["what"], item["why"]) for item in data["unchecked"]),
                tuple(data.get("notes", ())),
                data["inconclusive"],
                tuple({"instrument": row["instrument"], "records": row["records"]} for row in data.get("traces", ())),
                tuple(data.get("stages", ())),
            )
            require_types(conclusion)
            if not all(isinstance(row[key], kind) for row in conclusion.stages for key, kind in STAGE_KEYS.items()):
                raise TypeError("a stage is malformed")
            return conclusion
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{name} is not a whole file of findings ({type(error).__name__}: {error})") from error
    raise BadInput(f"{name} has format version {version}; upgrade Faultlab to read it")


def require_types(value: Any) -> None:
    """Raise TypeError unless each field of a dataclass built from JSON holds what its annotation says."""
    for known in fields(value):
        if not _fits(getattr(value, known.name), known.type):
            raise TypeError(f"{known.name} has a value of the wrong type")


def _fits(value: Any, annotation: Any) -> bool:
    container, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if container is types.UnionType:
        return any(_fits(value, part) for part in parts)
    if not isinstance(value, container or annotation):
        return False
    if is_dataclass(value):
        require_types(value)
    if annotation is int:
        return abs(value) < 1 << 128
    return container is not tuple or all(_fits(item, parts[0]) for item in value)
