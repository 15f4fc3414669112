"""Whether a kernel takes a view for a contiguous tensor.

A kernel sees only a pointer. So the launch is made again on copies in which the bytes behind that pointer have changed
in a way that must not matter: the view's gaps hold zeros, or its elements are in contiguous order.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from faultlab.errors import Inconclusive
from faultlab.evidence.findings import Finding, Frame
from faultlab.hooks.extents import span
from faultlab.hooks.frames import program_code
from faultlab.hooks.kernels import Launch
from faultlab.hooks.relaunching import with_tensors
from faultlab.instruments import offsets
from faultlab.instruments.kernel_text import given_to
from faultlab.instruments.kernels import describe
from faultlab.instruments.kernels.context import Context
from faultlab.instruments.kernels.operators import plain
from faultlab.instruments.kernels.races.rehearsals import Rehearser
from faultlab.instruments.kernels.shadows import agree, bits, copy_of, on, unequal
from faultlab.instruments.kernels.worlds import Copies, size_of

_CALLERS = 3  # functions above a launch that may have seen to the layout
_PASSES_STRIDES = re.compile(r"stride|^ld[a-z]?$", re.I)
_REQUIRES_A_LAYOUT = re.compile(r"channels_last|memory_format|nhwc|ndhwc|col(umn)?_?major", re.I)
_DRAWS = re.compile(r"seed|philox|rng", re.I)

Change = Callable[[Tensor], Tensor]  # of a view on a storage of its own; returns where its elements are afterwards


class Layouts:
    """Those of one launch's arguments."""

    def __init__(self, context: Context, rehearser: Rehearser, launch: Launch) -> None:
        self._context, self._rehearser, self._launch = context, rehearser, launch
        given = zip(rehearser.kernel.names, launch.arguments, strict=False)
        self._written: dict[str, Tensor] = {}
        self._expected: dict[str, Tensor] = {}  # the same, after the launch on copies with nothing changed
        self._views = {name: one for name, one in given if isinstance(one, Tensor) and _is_view(one)}

    def check(self) -> Finding | None:
        if not self._views or self._rehearser.kernel.site.wrapper:  # Inductor chooses the layouts of what it launches
            return None
        gapped = [name for name, one in self._views.items() if span(one.shape, one.stride()).gaps]
        permuted = [name for name in self._views if name not in gapped and not self._is_told(self._views[name])]
        if not gapped and not permuted:
            return None
        self._rehearser.require_same_results()
        written = set(map(id, self._rehearser.may_write(self._launch)))
        self._written = {name: one for name, one in self._arguments() if id(one) in written}
        self._expected, strays = self._results([], lambda view: view)
        if strays:
            return self._finding(strays[0], "writes between the elements of")
        if gapped and self._matters(gapped, _without_gaps):
            name = next((one for one in gapped[:-1] if self._matters([one], _without_gaps)), gapped[-1])
            return self._finding(name, "reads between the elements of")
        if permuted and self._matters(permuted, _in_order):
            self._allow_for_intent(permuted[0])
            return self._finding(permuted[0], "is not given the strides of")
        return None

    def _arguments(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, one) for name, one in self._rehearser.arguments(self._launch).items() if plain(one))

    def _numbers(self) -> set[int]:
        values = (one for value in self._launch.arguments for one in (value if isinstance(value, tuple) else [value]))
        return {number for one in values if type(number := getattr(one, "value", one)) is int}

    def _words(self) -> list[str]:
        """The names that the kernel's signature and its nearest callers use."""
        kernel, callers = self._rehearser.kernel, program_code()[:_CALLERS]
        return [kernel.name, *kernel.names, *(word for code in callers for word in (code.co_name, *code.co_names))]

    def _is_told(self, view: Tensor) -> bool:
        """Whether the kernel may know this layout. A size that happens to equal a stride does not tell it."""
        words = self._words()
        if any(map(_REQUIRES_A_LAYOUT.search, words)):
            return True
        numbers = self._numbers() if any(map(_PASSES_STRIDES.search, words)) else set()
        usual = _contiguous_strides(view)
        odd = {
            ours
            for size, ours, theirs in zip(view.shape, view.stride(), usual, strict=True)
            if size > 1 and ours != theirs
        }
        return any(numbers & {stride, stride * view.element_size()} for stride in odd - {1})

    def _results(self, names: list[str], change: Change) -> tuple[dict[str, Tensor], list[str]]:
        """The written tensors after a launch with these views changed, and the views whose gaps it wrote."""
        views, written = {_key(one): one for one in self._views.values()}, list(self._written.values())
        own = sum(one.untyped_storage().nbytes() for one in views.values())
        self._context.shadows.afford(3 * (own + size_of(written)), next(iter(views.values())).device)
        copies = Copies([one for one in written if _key(one) not in views], copy_of)
        apart = {key: on(copy_of(one.untyped_storage()), one) for key, one in views.items()}
        elements = apart | {key: change(apart[key]) for key in {_key(self._views[name]) for name in names}}

        def swap(tensor: Tensor, among: Mapping[Any, Tensor] = apart) -> Tensor:
            return among[key] if plain(tensor) and (key := _key(tensor)) in among else copies.swap(tensor)

        self._rehearser.run(with_tensors(self._rehearser.kernel, self._launch, swap))
        strays = [name for name, one in self._views.items() if not names and _gaps_differ(one, swap(one))]
        return {name: swap(one, elements) for name, one in self._written.items()}, strays

    def _matters(self, names: list[str], change: Change) -> bool:
        """Whether changing these views changes what the launch writes."""

        def is_as_expected(names: list[str]) -> bool:
            return agree(self._expected.values(), self._results(names, change)[0].values())

        if is_as_expected(names):
            return False
        if not is_as_expected([]):
            raise Inconclusive("it gives other results when it is run again")
        return True

    def _allow_for_intent(self, name: str) -> None:
        """Raises Inconclusive where a dependence on the order in memory may be meant."""
        view, words, numbers = self._views[name], self._words(), self._numbers()
        if any(map(_DRAWS.search, self._rehearser.kernel.names)):
            raise Inconclusive(f"its random numbers may follow the order of {name} in memory")
        if "is_contiguous" in words or ("stride" in words and not numbers.intersection(view.stride())):
            raise Inconclusive(f"its caller looks at layouts, and may tell it that of {name} in some other way")
        partners = (
            one for other, one in self._arguments() if one.shape == view.shape or self._is_only_read(other, one)
        )
        if view.numel() in numbers and not any(_is_lined_up(one, view) for one in partners):
            raise Inconclusive(f"it takes {name} as one flat run, which may be meant")

    def _is_only_read(self, name: str, tensor: Tensor) -> bool:
        return name not in self._expected or not unequal(tensor, self._expected[name]).any()

    def _finding(self, name: str, deed: str) -> Finding:
        rehearser = self._rehearser
        access = next((site for site in rehearser.sites if name in site.names), None)
        takes_strides = any(map(_PASSES_STRIDES.search, rehearser.kernel.names))
        launch = self._context.here("launch")
        found = describe.misread(rehearser.kernel, deed, name, self._views[name], access, launch, takes_strides)
        term = self._mistaken_stride(name, access.frames) if access and takes_strides else None
        return describe.with_its_stride(found, term) if term else found

    def _mistaken_stride(self, name: str, access: Sequence[Frame]) -> offsets.Term | None:
        """Where an access's offset is multiplied by a stride that the view would have if it were contiguous."""
        kernel, view = self._rehearser.kernel, self._views[name]
        mistaken = set(_contiguous_strides(view)) - {1, *view.stride()}
        found = offsets.terms(kernel.source, given_to(kernel, self._launch), access, name)
        return next((term for term in found if mistaken.intersection(term.factors)), None)


def _is_view(tensor: Tensor) -> bool:
    """Whether it is not contiguous, and has each of its elements in a place of its own."""
    if not plain(tensor) or tensor.is_contiguous() or tensor.is_complex():
        return False
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < reach:
            return False
        reach += (size - 1) * stride
    return True


def _contiguous_strides(view: Tensor) -> tuple[int, ...]:
    return view.new_empty(view.shape, device="meta").stride()


def _is_lined_up(other: Tensor, view: Tensor) -> bool:
    """Whether a contiguous tensor has the view's first or last sizes, as a scale, a bias or a result does."""
    sizes = tuple(size for size in other.shape if size > 1)
    whole = tuple(size for size in view.shape if size > 1)
    return bool(sizes) and other.is_contiguous() and sizes in (whole[: len(sizes)], whole[-len(sizes) :])


def _key(tensor: Tensor) -> Any:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _without_gaps(view: Tensor) -> Tensor:
    """Zeros are safe as indices too."""
    values = view.clone()
    view.untyped_storage().fill_(0)
    return view.copy_(values)


def _in_order(view: Tensor) -> Tensor:
    values = view.contiguous()
    return view.as_strided(values.shape, values.stride()).copy_(values)


def _gaps_differ(before: Tensor, after: Tensor) -> bool:
    """`after` is the same view of a copy of the storage."""
    old, new = (bits(one.untyped_storage(), before.dtype) for one in (before, after))
    return bool((old != new).count_nonzero() > unequal(before, after).count_nonzero())
