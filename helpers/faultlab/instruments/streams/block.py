"""One block of the allocator, from its allocation to its free, and the uses of it. Nothing here knows about torch.

Nearly every use follows one on the same stream, and so cannot race. Such a use is only jotted down, as a plain
tuple. The jottings become `uses` and `touches` when those are asked for, which for most blocks is never.
"""

from dataclasses import dataclass
from typing import Any

from faultlab.instruments.streams.live import Touches, Use, View, note

Jotting = tuple[int, int, str | None, str | None, str | None, Any, int]  # the fields of a `Use`, then a serial number
Part = tuple[Any, ...] | None  # the arguments of `View.of`; None for the whole block; empty if it is not a touch


@dataclass(slots=True, eq=False)
class Block:
    address: int
    home: int | None = None  # None: allocated before checking began
    allocated: Any = ()  # a stack
    serial: int = 0  # orders allocations and frees
    born: int = 0  # home's epoch
    device: int = -1
    size: int = 1  # until a tensor shows the true size
    safe_on: int | None = None  # a stream on which no use can race, until another stream uses the block
    freed: Any = ()
    freed_serial: int = 0
    died: int = 0
    blamed: bool = False
    strayed: bool = False  # it has been used on a stream that may not be its home
    recorded: tuple[int, ...] = ()  # streams given to record_stream
    storage: Any = None  # a weak reference, whose callback tells of the free
    read: Jotting | None = None  # the last read of all of it
    written: Jotting | None = None
    jottings: dict[tuple[str | None, Part], Jotting] | None = None  # the last of every other kind
    _sorted: tuple[dict[tuple[int, str | None], Use], Touches] | None = None

    @property
    def uses(self) -> dict[tuple[int, str | None], Use]:
        """The last use by each stream and access, oldest first."""
        return self.sort()[0]

    @property
    def touches(self) -> Touches:
        """The same by view, for races while it is alive."""
        return self.sort()[1]

    def sort(self) -> tuple[dict[tuple[int, str | None], Use], Touches]:
        uses, touches = self._sorted = self._sorted or ({}, {})
        if self.read or self.written or self.jottings:
            read, written, others = self.read, self.written, self.jottings
            self.read = self.written = self.jottings = None
            jottings: list[tuple[Jotting, Part]] = [(one, None) for one in (read, written) if one]
            jottings += [(one, part) for (_, part), one in (others or {}).items()]
            for jotting, part in sorted(jottings, key=lambda pair: pair[0][-1]):
                use = Use(*jotting[:-1])
                uses.pop((use.stream, use.access), None)
                uses[use.stream, use.access] = use
                if part != ():
                    note(touches, use, View.of(*part) if part else None)
        return uses, touches
