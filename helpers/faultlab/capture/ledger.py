"""A notebook's log of its steps, for `faultlab run`: one JSON line for each, in the file that FAULTLAB_LEDGER names."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "FAULTLAB_LEDGER"


@dataclass(frozen=True)
class Entry:
    key: str
    live: bool
    uses_gpu: bool
    reason: str | None
    command: str
    seconds: float  # that the step took, whenever it ran
    waited: float  # the seconds that the notebook spent on it


def note(entry: Entry) -> None:
    if path := os.environ.get(VARIABLE):
        with Path(path).open("a", encoding="utf-8") as ledger:
            ledger.write(json.dumps(asdict(entry)) + "\n")


def read(path: Path) -> list[Entry]:
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [Entry(**json.loads(line)) for line in lines]
