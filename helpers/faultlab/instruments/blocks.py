"""How an instrument's `with` block ends, so that neither a finding nor a gap in its cover can be overlooked."""

import warnings
from abc import ABC, abstractmethod

from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Report, Unchecked

_SHOWN = 10
_USERS_FRAME = 3  # above this module's function and the block's __exit__


class Reporting(ABC):
    """A block whose results can be read while it runs, and after."""

    @property
    @abstractmethod
    def report(self) -> Report: ...

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.report.findings

    @property
    def unchecked(self) -> tuple[Unchecked, ...]:
        return self.report.unchecked


def listed(title: str, items: list[str]) -> str:
    """A message in which names from the program under test cannot steer a terminal."""
    more = [f"and {len(items) - _SHOWN} more"] if len(items) > _SHOWN else []
    text = "\n  ".join([f"{title}:", *items[:_SHOWN], *more])
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def conclude(error: BaseException | None, fault: Exception | None, missed: str | None, *, raising: bool) -> None:
    """Warn of what was `missed`, and raise `fault` or warn of it. The block's own `error` is kept, with a note."""
    if missed and error is None:
        warnings.warn(missed, RuntimeWarning, stacklevel=_USERS_FRAME)
    if fault is None:
        return
    if error is not None:
        error.add_note(str(fault))
    elif raising:
        raise fault
    if not isinstance(error, Exception):  # SystemExit prints no notes
        warnings.warn(str(fault), RuntimeWarning, stacklevel=_USERS_FRAME)
