"""Running the program's Python again searches the whole heap only for a closure that may hold the program's state."""

import gc
from dataclasses import dataclass

from faultlab.instruments.compiled.sandbox import Sandbox


@dataclass(frozen=True)
class Shape:
    rows: int = 1


def counter():
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    return count


def test_a_closure_is_put_back_and_a_dataclass_costs_no_search(monkeypatch):
    searched, search, count = [], gc.get_referrers, counter()
    monkeypatch.setattr(gc, "get_referrers", lambda code: searched.append(code.co_name) or search(code))
    with Sandbox().running():
        Shape(count())
    assert (count(), searched) == (1, ["count"])
