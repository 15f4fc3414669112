"""Choosing among builds of a twin, when its extra registers would take blocks off each multiprocessor."""

import re
from collections.abc import Callable
from math import prod
from typing import NamedTuple

_THREADS = re.compile(r"^\.reqntid ([\d, ]+)$", re.M)
_SCHEDULERS, _REGISTERS, _MOST_WARPS = 4, 512, 16  # a scheduler's warps share 512 registers for each lane, in eights
_WORTH_OF_SHORTCUTS = 1.5  # they are given up only for more than this many times the blocks


class Loaded(NamedTuple):
    function: int
    registers: int
    local_bytes: int  # these grow when registers spill


def fitted(ptx: str, in_place: Callable[[], str], load: Callable[[str], Loaded], registers: int, room: int) -> Loaded:
    """The twin as it is; or under a register limit, if that spills nothing; or without its shortcuts.

    `registers` is the original's number, or 0 if that is not known. Shared memory has `room` for so many blocks.
    """
    free = load(ptx)
    threads = _THREADS.search(ptx)
    if not registers or not threads or ".maxnreg" in ptx:
        return free
    warps = -(-prod(map(int, threads[1].split(","))) // 32)

    def blocks(count: int) -> int:
        return min(room, _SCHEDULERS * min(_MOST_WARPS, _REGISTERS // (8 * -(-count // 8))) // warps)

    if blocks(free.registers) >= blocks(registers):
        return free
    limit = max(count for count in range(8, 256, 8) if blocks(count) >= blocks(registers))
    limited = load(f"{ptx[: threads.end()]}\n.maxnreg {limit}{ptx[threads.end() :]}")
    if limited.local_bytes <= free.local_bytes:
        return limited
    enough = _WORTH_OF_SHORTCUTS * blocks(free.registers)
    if blocks(registers) > enough and blocks((simple := load(in_place())).registers) > enough:
        return simple
    return free
