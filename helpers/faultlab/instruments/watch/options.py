"""The watch's options, read once from arguments and NANLOG_* variables."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from faultlab.errors import BadInput
from faultlab.evidence.watch import CHANNELS

PREFIX = "NANLOG_"
_TRUTH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)
_LEAST = {"sample_every": 1, "max_records": 1}


@dataclass(frozen=True)
class Options:
    """docs/watch.md describes each of these."""

    output_dir: Path = Path("faultlab-watch")
    layers: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    channels: tuple[str, ...] = CHANNELS
    huge: float = 1e10
    sample_every: int = 1
    context_steps: int = 5
    max_records: int = 10_000
    log_clean: bool = False
    stop_at_first: bool = False
    raise_at_first: bool = False
    addr: bool = True
    locate: bool = False
    bad_values: bool = False
    alloc_snapshot: bool = False
    dump_tensor: bool = False
    closer_look: tuple[str, ...] = ()
    closer_from: int = 0

    @classmethod
    def read(cls, arguments: Mapping[str, Any], environ: Mapping[str, str] = os.environ) -> Self:
        """An argument wins over its variable, and a variable over the default."""
        defaults = {option.name: option.default for option in fields(cls)}
        if unknown := sorted(arguments.keys() - defaults.keys()):
            raise BadInput(f"the watch has no option {unknown[0]!r}; it has {', '.join(defaults)}")
        values = {}
        for name, default in defaults.items():
            source, value = name, arguments.get(name)
            if value is None:
                source = PREFIX + name.upper()
                value = environ.get(source, "").strip() or None
            if value is not None:
                try:
                    values[name] = _convert(name, value, default)
                except ValueError as error:
                    raise BadInput(f"{source} is {value!r}, but {error}") from None
        return cls(**values)

    @property
    def close_search(self) -> bool:
        """Whether evidence is being gathered about a known fault, so that each scan is made, and made on time."""
        return self.locate or self.bad_values or self.alloc_snapshot or self.dump_tensor or bool(self.closer_look)

    def to_json(self) -> dict[str, Any]:
        values = {name: value for name, value in vars(self).items() if name != "output_dir"}
        return values | {"huge": self.huge if math.isfinite(self.huge) else None}

    def to_environment(self) -> dict[str, str]:
        return {
            PREFIX + name.upper(): ",".join(value) if isinstance(value, tuple) else str(value)
            for name, value in vars(self).items()
        }


def _convert(name: str, value: Any, default: object) -> Any:
    if isinstance(default, Path):
        return Path(value).expanduser()
    if isinstance(default, tuple):
        return _names(name, value)
    if isinstance(default, bool):
        if str(value).lower() not in _TRUTH:
            raise ValueError("it must be 1 or 0")
        return _TRUTH[str(value).lower()]
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if isinstance(default, float):
        if not number > 0:
            raise ValueError("it must be a positive number")
        return number
    if not (number.is_integer() and number >= _LEAST.get(name, 0)):
        raise ValueError(f"it must be a whole number, at least {_LEAST.get(name, 0)}")
    return int(number)


def _names(option: str, value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    if not all(isinstance(item, str | type) for item in items):
        raise ValueError("it must be a name or a list of names")
    text = ",".join(item.__name__ if isinstance(item, type) else item for item in items)
    names = tuple(filter(None, map(str.strip, text.split(","))))
    if option == "channels":
        if names == ("all",):
            return CHANNELS
        if not names or not set(names) <= set(CHANNELS):
            raise ValueError(f"the channels are {', '.join(CHANNELS)}")
    return names
