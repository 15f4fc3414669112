"""Races on memory that is alive: two streams, or a stream and the host, with no wait between them.

Nothing here knows about torch. The host's own accesses are over at once, so they are never noted.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from faultlab.instruments.streams.order import StreamOrder

REMEMBERED_VIEWS = 64  # of one block
HOST = -(1 << 32)  # in place of a stream, in a use by the host


class Use(NamedTuple):
    stream: int
    epoch: int
    access: str | None  # "read", "write", or None where a kernel's code does not tell
    operation: str | None
    argument: str | None
    stack: Any


class View(NamedTuple):
    """The part of a block that an access touches, in bytes."""

    start: int
    axes: tuple[tuple[int, int], ...]  # the stride and length of each, widest first; the last is one element's bytes

    @staticmethod
    @lru_cache(4096)
    def of(offset: int, shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> "View":
        axes = sorted(
            ((stride * size, n) for n, stride in zip(shape, strides, strict=True) if n > 1 and stride), reverse=True
        )
        return View(offset * size, (*axes, (1, size)))

    @property
    def extent(self) -> int:
        return 1 + sum(stride * (length - 1) for stride, length in self.axes)


class Conflict(NamedTuple):
    earlier: Use
    later: Use
    on_host: bool  # the memory is pinned


Touches = dict[tuple[int, str | None, View | None], Use]  # the last use by each stream, access and view; None is all


def conflict(
    order: StreamOrder, touches: Touches, stream: int | None, access: str | None, view: View | None
) -> Use | None:
    """The latest use that could still be pending, and that this one would collide with. It is then forgotten."""
    for key, use in reversed(touches.items()):
        unordered = use.stream != stream and use.epoch > order.known(use.stream, stream)
        if unordered and "write" in (access, use.access) and None not in (access, use.access) and overlap(view, key[2]):
            return touches.pop(key)
    return None


def note(touches: Touches, use: Use, view: View | None) -> None:
    key = use.stream, use.access, view
    touches.pop(key, None)
    touches[key] = use
    if len(touches) > REMEMBERED_VIEWS:
        del touches[next(iter(touches))]


def overlap(one: View | None, other: View | None, budget: int = 4096) -> bool:
    """Whether two views share a byte. Where that takes too long to tell, they are taken to."""
    if one is None or other is None:
        return True
    pending = [(one, other)]
    for _ in range(budget):
        if not pending:
            return False
        a, b = sorted(pending.pop(), key=lambda view: view.axes[0][0] if view.axes else 0, reverse=True)
        if a.start >= b.start + b.extent or b.start >= a.start + a.extent:
            continue
        if not a.axes:
            return True
        stride, length = a.axes[0]
        inner = View(a.start, a.axes[1:])
        first = 0
        if b.axes and b.axes[0][0] == stride:  # only the difference between the two indices matters
            first, b = 1 - b.axes[0][1], View(b.start, b.axes[1:])
        low = max(first, (b.start - a.start - inner.extent) // stride + 1)
        high = min(length - 1, (b.start + b.extent - 1 - a.start) // stride)
        pending += [
            (View(a.start + index * stride, inner.axes), b) for index in range(low, min(high + 1, low + budget))
        ]
    return True
