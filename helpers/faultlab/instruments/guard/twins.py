"""A kernel's guarded twin: built from its PTX at its first launch under the guard, and launched in its place."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from faultlab.errors import Inconclusive
from faultlab.evidence.findings import Finding
from faultlab.evidence.report import Unchecked
from faultlab.hooks.driver import beside_captures, driver_for
from faultlab.hooks.extents import span, tensor_of
from faultlab.hooks.kernels import Kernel, Launch, StartVariant, current_device
from faultlab.hooks.ptxas import assemble
from faultlab.instruments.guard.occupancy import Loaded, fitted
from faultlab.instruments.guard.rewrite import Rewriter
from faultlab.instruments.guard.table import Table
from faultlab.instruments.guard.violations import finding, with_its_overflow
from faultlab.instruments.kernel_text import Given, given_to

_SCRATCH_POINTERS = 2  # Triton appends these to every kernel


class Twin:
    """Until `build` succeeds, it checks nothing and the original is launched."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.name = kernel, kernel.name
        self.launches = 0
        self.unguarded_launches = 0
        self.unchecked: dict[Unchecked, None] = {}  # about the launches since the last collection
        self.gapped: set[int] = set()
        self.expanded: set[int] = set()  # arguments that were ever given a stride of 0
        self.standing: tuple[Unchecked, ...] = ()  # about every launch
        self.table: Table | None = None
        self._start: StartVariant | None = None
        self._given: Given = {}  # to its last launch with a tensor that 32 bits may not span

    def build(self, arguments: Sequence[Any], tables: list[Table]) -> None:
        kernel = self.kernel
        rewriter = Rewriter(kernel.code("ptx"), kernel.source.file)
        positions = [n for n, parameter in enumerate(rewriter.kernel.parameters) if parameter.is_pointer]
        if len(positions) != len(kernel.pointers) + _SCRATCH_POINTERS:
            raise Inconclusive("its pointer parameters do not match its signature")
        tensors = {
            position: (name, path, tensor)
            for position, (name, path) in zip(positions, kernel.pointers.items(), strict=False)
            if (tensor := tensor_of(_follow(arguments, path))) is not None
        }
        names = {position: name for position, (name, _, _) in tensors.items()}
        rewrite = partial(rewriter.rewrite, names, keep_last=0 if kernel.scratch_is_passed else _SCRATCH_POINTERS)
        ptx, self.layout = rewrite()
        self._paths = {name: path for name, path, _ in tensors.values()}
        self._indices = [path[0] for path in self._paths.values()]
        self._element_sizes = {position: tensor.element_size() for position, (_, _, tensor) in tensors.items()}
        driver, shared, rows = driver_for(current_device()), kernel.metadata["shared"], len(self.layout.sites)

        def load(text: str) -> Loaded:
            function = driver.load(assemble(text, kernel.metadata), self.layout.kernel, shared)
            return Loaded(function, *driver.usage(function))

        with beside_captures():
            room = driver.room_for(shared)
            function = fitted(ptx, lambda: rewrite(in_place=True)[0], load, kernel.registers, room).function
            table = next((t for t in tables if t.driver is driver and t.used + rows <= t.capacity), None)
            if table is None:
                tables.append(table := Table(driver, rows))
        self._first_row = table.used
        table.used += rows
        self._buffers = table.addresses(self._first_row)
        self.table = table
        self.standing = self.layout.unchecked
        self._start = kernel.variant(function, len(names) + len(self._buffers))

    def give_up(self, why: str) -> None:
        self.standing = (Unchecked(self.name, f"the kernel ran unguarded: {why}"),)

    def start(self, launch: Launch) -> Any:
        """This is the hot path."""
        if self._start is None:
            self.unguarded_launches += 1
            return self.kernel.start(launch)
        arguments, added = launch.arguments, []
        try:
            for index in self._indices:
                tensor = arguments[index]
                added.append(tensor.nbytes if tensor.is_contiguous() else self._strided(tensor, index))
        except AttributeError:
            return self._start_nested(launch, self._start)
        self.launches += 1
        if sum(added) >= 2**31:
            self._given = given_to(self.kernel, launch)
        added += self._buffers
        return self._start(launch, added)

    def _start_nested(self, launch: Launch, start: StartVariant) -> Any:
        """For tensors inside tuples or wrappers."""
        tensors = [tensor_of(_follow(launch.arguments, path)) for path in self._paths.values()]
        if any(tensor is None for tensor in tensors):
            self.unguarded_launches += 1
            why = "a launch passed a pointer that is no tensor, and ran unguarded"
            self.unchecked[Unchecked(self.name, why)] = None
            return self.kernel.start(launch)
        self.launches += 1
        return start(launch, [*map(self._strided, tensors, self._indices), *self._buffers])

    def _strided(self, tensor: Any, index: int) -> int:
        elements, gaps, expanded = span(tensor.shape, tensor.stride())
        if gaps:
            self.gapped.add(index)
        if expanded:
            self.expanded.add(index)
        return elements * tensor.element_size()

    def findings(self, rows: Mapping[int, Mapping[str, int]]) -> Iterator[tuple[int, Finding]]:
        """Those in its table's written rows, each with the time at which the kernel first offended."""
        own = [(site, rows[n]) for n, site in enumerate(self.layout.sites, self._first_row) if n in rows]
        for site, row in own:
            first = min(other["time"] for _, other in own)
            name, size = self.layout.arguments[row["parameter"]], self._element_sizes[row["parameter"]]
            expanded = self._paths[name][0] in self.expanded
            found = finding(self.layout.kernel, name, site, row, size, self.kernel.site, expanded=expanded)
            yield first, with_its_overflow(found, self.kernel.source, self._given) if self._given else found

    def not_covered(self) -> list[Unchecked]:
        """In the launches since `reset`."""
        return [*self.standing, *self.unchecked] if self.launches or self.unguarded_launches else []

    def gapped_arguments(self) -> list[str]:
        """Those that were given a view with gaps, in the launches since `reset`."""
        return [name for name, path in self._paths.items() if path[0] in self.gapped] if self.gapped else []

    def reset(self) -> None:
        self.launches = self.unguarded_launches = 0
        self.unchecked, self.gapped = {}, set()


def _follow(arguments: Any, path: tuple[int, ...]) -> Any:
    for index in path:
        arguments = arguments[index]
    return arguments
