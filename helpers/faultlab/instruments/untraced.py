"""Keeping torch.compile from tracing an instrument's own code, which it would reach after a graph break.

The marks go on the code object, so they add nothing to a call. `torch.compiler.disable` would add a wrapper, and an
import of some seconds. This module imports no torch, as the guard runs without it.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import CodeType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_waiting: set[CodeType] = set()


def uncompiled(function: _Function, *, and_callees: bool = True) -> _Function:
    """Keep Dynamo from compiling a function's frame as the program's. torch must have been imported."""
    _skip(function.__code__, and_callees)
    return function


def untraced(function: _Function) -> _Function:
    """Like `uncompiled`, but Dynamo does not inline the function either, and torch may be imported later or never."""
    vars(function)["_torchdynamo_disable"] = True
    _waiting.add(function.__code__)
    tell_dynamo()
    return function


def tell_dynamo(*_: object) -> None:
    """Mark the `untraced` functions. Does nothing until torch has been imported."""
    with suppress(KeyError, AttributeError):
        for code in list(_waiting):
            _skip(code, and_callees=True)
            _waiting.discard(code)


def _skip(code: CodeType, and_callees: bool) -> None:
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    action = frames._FrameAction
    strategy = frames._FrameExecStrategy(action.SKIP, action.SKIP if and_callees else action.DEFAULT)
    frames.set_code_exec_strategy(code, strategy)
