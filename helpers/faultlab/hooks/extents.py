"""How many bytes a kernel's argument spans, from its first element to the end of its last."""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple


def tensor_of(argument: Any) -> Any:
    """The tensor itself, also behind `triton.reinterpret` or a descriptor that Triton lowers to a pointer."""
    return argument if hasattr(argument, "is_contiguous") else getattr(argument, "base", None)


class Span(NamedTuple):
    elements: int
    gaps: bool  # it takes in elements that are not the view's
    expanded: bool  # a stride of 0 repeats its elements


@lru_cache(maxsize=4096)
def span(shape: tuple[int, ...], strides: tuple[int, ...]) -> Span:
    if 0 in shape:
        return Span(0, False, False)
    reach, gaps = 1, False
    for stride, size in sorted(zip(strides, shape, strict=True)):
        gaps |= size > 1 and stride > reach
        reach += (size - 1) * stride
    return Span(reach, gaps, any(size > 1 and not stride for size, stride in zip(shape, strides, strict=True)))


@lru_cache(maxsize=4096)
def is_dense(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether a view holds each element that it spans exactly once, as a transposed matrix does."""
    spanned = span(shape, strides)
    return not spanned.gaps and spanned.elements == prod(shape)
