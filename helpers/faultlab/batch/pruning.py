"""Dropping the recordings that none of a case's listed parameter sets uses, and rewriting its itinerary."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from faultlab.batch.executing import Run, execute
from faultlab.batch.jobs import Job, parameter_sets
from faultlab.capture import itinerary
from faultlab.capture.session import recordings
from faultlab.casebook import Case
from faultlab.casebook.parameters import spelled
from faultlab.errors import FaultlabError


def prune(case: Case) -> list[str]:
    """Replay each listed parameter set, and drop the recordings that none used. If a replay fails, drop nothing."""
    used: set[str] = set()
    for values in parameter_sets(case, {}, {}, recorded=True):
        used.update(_replayed(case, values).steps)
    if case.ahead:
        write_itinerary(case)
    store = recordings(case)
    unused = [key for key in store.entries() if key not in used]
    for key in unused:
        store.delete(key)
    for draft in store.root.glob(".draft-*"):  # left by a recorder that was killed
        shutil.rmtree(draft)
    return unused


def write_itinerary(case: Case) -> None:
    with tempfile.TemporaryDirectory(prefix="faultlab-itinerary-") as folder:
        draft = Path(folder, itinerary.FILE)
        _replayed(case, {}, {itinerary.VARIABLE: str(draft)})
        if draft.exists():
            shutil.copyfile(draft, case.folder / itinerary.FILE)


def _replayed(case: Case, values: dict[str, Any], variables: dict[str, str] | None = None) -> Run:
    run, _ = execute(Job(case, values, "replay"), "prune", variables)
    if run.error:
        raise FaultlabError(f"{case.name} was left as it is, since it fails with {spelled(values)}: {run.error}")
    return run
