"""Deciding whether the programs of one launch race."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch

from faultlab.errors import Inconclusive
from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Unchecked
from faultlab.hooks.kernels import Launch
from faultlab.hooks.relaunching import with_tensors
from faultlab.instruments.kernels import describe
from faultlab.instruments.kernels.races.conflicts import Conflict, conflicts, early_signallers
from faultlab.instruments.kernels.races.rehearsals import Rehearser, TooLong
from faultlab.instruments.kernels.races.sites import Log, unpack
from faultlab.instruments.kernels.shadows import Shadows, flat
from faultlab.instruments.kernels.worlds import Copies

_TRIES = 3
_SMALL = 64 << 10  # bytes
_MOST_SIGNALLERS = 32


class Race:
    """The search in one launch that has not been made yet. All of it is done on copies."""

    def __init__(self, rehearser: Rehearser, launch: Launch, shadows: Shadows) -> None:
        self._rehearser, self._kernel = rehearser, rehearser.kernel
        self._copies = copies = Copies.of(rehearser.may_write(launch), shadows)
        self._launch = with_tensors(self._kernel, launch, copies.swap)
        given = rehearser.arguments(launch).items()
        self._tensors = {name: copies.swap(tensor) for name, tensor in given if copies.storage(tensor) is not None}
        self._names = set(self._tensors)

    def search(self) -> Iterator[Finding | Unchecked]:
        kernel, told = self._kernel, set()
        if kernel.interpreted and self._rehearser.sites:  # what it has only read so far need not be logged
            self._narrow()
        logs = [self._log()]
        if logs[0].sampled > 1:
            yield Unchecked(f"some races in {kernel.name}", "its launch was so large that addresses were sampled")
            if small := self._small_names():
                self._reset()
                logs.append(self._log(small))
        for log, conflict in ((one, conflict) for one in logs for conflict in conflicts(one)):
            if conflict.writer.frames in told:
                continue
            example: tuple[int, ...] = conflict.examples[0]
            where, is_late = f"{kernel.name} at {describe.line_in(kernel, conflict.writer)}", False
            if conflict.other.kind == "read":
                example = next((one for one in conflict.examples if self._order_matters(*one[1:])), ())
                if is_late := not example:
                    example = next((one for one in conflict.examples if self._is_late(log, *one)), ())
                if not example:
                    why = "another program reads what it writes, but in the pairs tried the order changed nothing"
                    yield Unchecked(f"a possible race in {where}", why)
                    continue
            elif describe.is_generated(kernel) and conflict.other.kind == "write":
                why = "programs store different values in one element, as a scatter with repeated indices does"
                yield Unchecked(f"a possible race in {where}", why)
                continue
            if finding := self._finding(conflict, *example):
                told.add(conflict.writer.frames)
                yield describe.signalled_early(finding) if is_late else finding

    def _small_names(self) -> set[str]:
        """The arguments that a sample could pass over, with those whose accesses may put the others in order."""
        sizes = {name: self._tensors[name].untyped_storage().nbytes() for name in self._names}
        small = {name for name, size in sizes.items() if size <= _SMALL}
        ordering = {name for site in self._rehearser.sites if site.synchronises for name in site.names}
        return small | ordering if small and small | ordering < self._names else set()

    def _log(self, names: Collection[str] = ()) -> Log:
        """Of these arguments, or of all that may be written."""
        sampled, rehearser = 1, self._rehearser
        for _ in range(_TRIES):
            try:
                return rehearser.log(self._launch, names or self._names, sampled=sampled)
            except TooLong as error:
                sampled *= 1 << math.ceil(math.log2(1.2 * error.args[0])) if error.args[0] > 1 else 1
                if self._kernel.interpreted:
                    self._narrow()
                self._reset()
        raise Inconclusive("it makes too many atomic accesses to log")

    def _narrow(self) -> None:
        names = self._rehearser.through("write", "atomic")
        written = {tensor.untyped_storage().data_ptr() for name, tensor in self._tensors.items() if name in names}
        self._names = {name for name, one in self._tensors.items() if one.untyped_storage().data_ptr() in written}

    def _reset(self) -> None:
        for tensor in self._copies.tensors.values():
            copy = self._copies.swap(tensor).untyped_storage()
            flat(copy, torch.uint8).copy_(flat(tensor.untyped_storage(), torch.uint8))

    def _order_matters(self, writer: int, reader: int) -> bool:
        """Whether the reader stores other things after the writer than before it."""
        logs = []
        try:
            for programs in [reader], [writer, reader]:
                self._reset()
                logs.append([self._rehearser.log(self._launch, self._names, only=one) for one in programs][-1])
        except (TooLong, Inconclusive):
            return False
        alone, after = (_effects(log, "write") for log in logs)
        if alone.shape != after.shape or (alone != after).any():
            return True
        alone, after = (_effects(log, "atomic") for log in logs)  # skipping an atomic that would do nothing is fine
        return alone.shape == after.shape and bool((alone != after).any())

    def _is_late(self, log: Log, address: int, writer: int, reader: int) -> bool:
        """Whether the writer signals before its store, and the reader stores other things if that store is held back.

        The reader may take the path with the read only once enough programs have signalled, so those run first.
        """
        earlier = early_signallers(log, address, writer, reader)
        if not 0 < len(earlier) <= _MOST_SIGNALLERS:
            return False
        effects = []
        try:
            for is_held_back in False, True:
                self._reset()
                for program in earlier:
                    self._rehearser.log(self._launch, self._names, only=program)
                if is_held_back:
                    self._restore(address)
                effects.append(_effects(self._rehearser.log(self._launch, self._names, only=reader), "write"))
        except (TooLong, Inconclusive):
            return False
        return not np.array_equal(*effects)

    def _restore(self, address: int) -> None:
        """Put back what one float of the copies held before the launch. An integer might be an index."""
        for tensor in self._copies.tensors.values():
            real, copy = (flat(one.untyped_storage(), tensor.dtype) for one in (tensor, self._copies.swap(tensor)))
            if tensor.is_floating_point() and 0 <= (at := (address - copy.data_ptr()) // copy.itemsize) < len(copy):
                copy[at] = real[at]

    def _finding(self, conflict: Conflict, address: int, writer: int, other: int) -> Finding | None:
        for name in (*conflict.writer.names, *self._tensors):
            if (tensor := self._tensors.get(name)) is not None:
                start = tensor.untyped_storage().data_ptr()
                if start <= address < start + tensor.untyped_storage().nbytes():
                    element = (address - tensor.data_ptr()) // tensor.element_size()
                    programs = unpack(writer), unpack(other)
                    return describe.race(self._kernel, conflict, name, element, programs, tensor.dtype)
        return None  # it is out of bounds, which is the guard's to report


def _effects(log: Log, kind: str) -> Any:
    """A row for each address and value of this kind of access, in a fixed order."""
    chosen = np.array([site.kind == kind for site in log.sites])[log.site]
    return np.unique(np.column_stack([log.address[chosen], log.values[chosen].view(np.int64)]), axis=0)
