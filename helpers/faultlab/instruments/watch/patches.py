"""Stepping into PyTorch's calls, in a way that leaves torch.compile undisturbed.

The watch wraps `nn.Module.__call__` rather than adding hooks. That is quicker, it leaves nothing on a model to be
copied or pickled, and it does not turn off the fast paths that PyTorch skips when a module has hooks.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._C._dynamo import eval_frame

from faultlab.instruments.untraced import uncompiled

Handler = Callable[[Callable[..., Any], Any, tuple[Any, ...], dict[str, Any]], Any]


def intercept(owner: Any, name: str, handler: Handler) -> Callable[[], None]:
    """Send eager calls of a method to `handler(original, self, args, kwargs)`. Returns what undoes that."""
    original = getattr(owner, name)
    is_compiling, compiler_callback = torch.compiler.is_compiling, eval_frame.get_eval_frame_callback
    active = True

    def watched(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not active or compiler_callback() is not None:
            return original(self, *args, **kwargs)
        return handler(original, self, args, kwargs)

    def undo() -> None:
        nonlocal active
        active = False  # someone else may have wrapped ours since
        if getattr(owner, name) is watched:
            setattr(owner, name, original)

    uncompiled(watched, and_callees=False)
    setattr(owner, name, watched)
    return undo
