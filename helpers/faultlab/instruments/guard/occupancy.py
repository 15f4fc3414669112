"""Keeping as many blocks of a twin on a multiprocessor as its original has, where a few registers decide that."""

import re
from collections.abc import Callable
from math import prod
from typing import NamedTuple

_THREADS = re.compile(r"^\.reqntid ([\d, ]+)$", re.M)
_SCHEDULERS, _REGISTERS, _MOST_WARPS = 4, 512, 16  # a scheduler's warps share 512 registers for each lane, in eights


class Loaded(NamedTuple):
    function: int
    registers: int
    local_bytes: int  # these grow when registers spill


def fitted(ptx: str, registers: int, load: Callable[[str], Loaded]) -> Loaded:
    """`registers` is the original's number, or 0 if that is not known. A limit that makes the twin spill is dropped."""
    free = load(ptx)
    threads = _THREADS.search(ptx)
    if not registers or not threads or ".maxnreg" in ptx:
        return free
    warps = -(-prod(map(int, threads[1].split(","))) // 32)
    wanted = _blocks(registers, warps)
    if _blocks(free.registers, warps) >= wanted:
        return free
    limit = max(count for count in range(8, 256, 8) if _blocks(count, warps) >= wanted)
    limited = load(f"{ptx[: threads.end()]}\n.maxnreg {limit}{ptx[threads.end() :]}")
    return limited if limited.local_bytes <= free.local_bytes else free


def _blocks(registers: int, warps: int) -> int:
    return _SCHEDULERS * min(_MOST_WARPS, _REGISTERS // (8 * -(-registers // 8))) // warps
