"""Hooks that can be taken off again, and that torch.compile leaves alone."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from faultlab.instruments.untraced import uncompiled


@contextmanager
def wrapped(owner: Any, name: str, hook: Callable[..., Any]) -> Iterator[None]:
    """Send calls of `owner.name` to `hook(original, *args, **kwargs)`."""
    original = getattr(owner, name)
    inherited = name not in vars(owner)
    active = True

    @uncompiled
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs) if active else original(*args, **kwargs)

    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        active = False
        if vars(owner).get(name) is wrapper:  # otherwise someone has wrapped ours, which stays and does nothing
            delattr(owner, name) if inherited else setattr(owner, name, original)
