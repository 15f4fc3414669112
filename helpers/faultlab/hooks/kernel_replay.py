"""Running one launch again in Triton's interpreter, with an observer of every operation on floats.

It runs in a forked child, because the interpreter patches `triton.language` for the whole process, and because a kernel
that reads out of bounds would crash it.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partialmethod
from typing import Any, NamedTuple

import torch

from faultlab.errors import Inconclusive
from faultlab.evidence.findings import Frame
from faultlab.hooks import frames, launches, operations
from faultlab.hooks.children import in_a_child
from faultlab.hooks.kernels import Kernel, Launch
from faultlab.hooks.patching import wrap

SECONDS = 15
BYTE_TYPES = {"fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2"}  # by Triton's names, torch's
_NAMES = {"fadd": "add", "fsub": "sub", "fmul": "mul", "fdiv": "div", "precise_divf": "div", "precise_sqrt": "sqrt"}
_NAMES |= {"fp_trunc": "cast", "fp_to_fp": "cast", "si_to_fp": "cast", "masked_load": "load", "masked_store": "store"}
_ARITHMETIC = ("fadd", "fsub", "fmul", "fdiv", "fcmp", "maxnumf", "minnumf", "maximumf", "minimumf", "dot", "fp_ext")


class Block(NamedTuple):
    """An operand or a result."""

    values: Any  # a NumPy array of floats; for a store, without the lanes that are masked
    dtype: str  # as in "fp16"
    notes: dict[str, Any]  # the observer's own, which stay with the block


# Is given an operation's name, its float operands and its float results. Its first answer but None ends the replay.
Observer = Callable[[str, Sequence[Block], Sequence[Block]], Any]


class _Answer(BaseException):
    pass


def replay(kernel: Kernel, launch: Launch, copies: Mapping[int, Any], observer: Observer) -> Any:
    """`copies` are CPU tensors, by the id of the argument that each stands for. Raises Inconclusive if it cannot."""
    if kernel.interpreted:
        executor, args, kwargs = launch.context
        function, grid = executor.fn, executor.grid
    else:
        function = getattr(getattr(vars(kernel)["_compiled"].src, "fn", None), "fn", None)
        grid, args, kwargs = tuple(launch.grid), launch.arguments[: len(kernel.names)], {}
    if function is None:
        raise Inconclusive("its Python source is not at hand")
    args = [copies.get(id(arg), arg) for arg in args]
    kwargs = {name: copies.get(id(arg), arg) for name, arg in kwargs.items()}
    return in_a_child(lambda: interpret(function, grid, args, kwargs, observer, rewritten=kernel.interpreted), SECONDS)


def kernel_frames() -> tuple[Frame, ...]:
    """For an observer: the kernel's line, and the lines that called it."""
    found, frame = [], sys._getframe(1)
    while frame.f_back and frame.f_code.co_qualname != "GridExecutor.__call__":
        if frames.owner(frame.f_code.co_filename) == frames.PROGRAM:
            found.append(Frame(frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return tuple(found)


def interpret(function: Any, grid: Any, args: Any, kwargs: Any, observer: Observer, *, rewritten: bool = False) -> Any:
    """Only for a child: it leaves Triton patched."""
    import numpy as np
    from triton.runtime import interpreter, jit

    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    np.seterr(all="ignore")
    watcher, builder = _Watcher(interpreter, observer), interpreter.InterpreterBuilder
    for name in [name for name in vars(builder) if name.startswith("create_")]:
        setattr(builder, name, watcher.around(name.removeprefix("create_"), getattr(builder, name)))
    for kind, name in (interpreter.ReduceOps, "reduce"), (interpreter.ScanOps, "scan"):
        kind.apply_impl = watcher.around(name, kind.apply_impl)
    jit.JITFunction.__call__ = lambda self, *args, **kwargs: interpreter.InterpretedFunction(self.fn)(*args, **kwargs)
    wrap(interpreter, "_patch_lang_tensor", _with_an_index)
    interpreted = interpreter.InterpretedFunction(function)
    executor = interpreter.GridExecutor(function if rewritten else interpreted.rewrite(), interpreted.arg_names, grid)
    try:
        with operations.unseen(), launches.alone(lambda kernel, start: start):
            executor(*args, **kwargs)
    except _Answer as answer:
        return answer.args[0]
    return None


def _with_an_index(original: Any, tensor: Any, *args: Any) -> None:
    """The interpreter turns a loop's bound into an int in a way that NumPy refuses from 2.4 on."""
    original(tensor, *args)
    tensor.__index__ = lambda self: int(self.handle.data.item())


def _byte_type(dtype: Any) -> Any:
    """torch's name for one of Triton's 8-bit floats, or None."""
    name = BYTE_TYPES.get(str(dtype.scalar))
    return name and getattr(torch, name)


class _Watcher:
    """The interpreter keeps bfloat16 and 8-bit floats as integers, so such operands are widened here."""

    def __init__(self, interpreter: Any, observer: Observer) -> None:
        self._handle, self._tl, self._np = interpreter.TensorHandle, interpreter.tl, interpreter.np
        self._observer, self._reducing = observer, False

    def around(self, name: str, original: Any) -> Any:
        return partialmethod(lambda owner, *args, **kwargs: self._run(name, original, owner, args, kwargs))

    def _run(self, name: str, original: Any, owner: Any, args: Any, kwargs: Any) -> Any:
        if self._reducing:
            return original(owner, *args, **kwargs)
        self._reducing = name in ("reduce", "scan")
        result = self._compute(name, original, owner, args, kwargs)
        self._reducing = False
        operands = self._blocks(args)
        if name in ("masked_store", "atomic_rmw") and operands:
            mask = args[2 if name == "masked_store" else 3].data
            name, operands = "masked_store", [operands[0]._replace(values=operands[0].values[mask.astype(bool)])]
        if name not in ("load", "store") and not name.startswith(("tensor_pointer", "descriptor")):  # those call others
            answer = self._observer(_NAMES.get(name, name), operands, self._blocks(result))
            if answer is not None:
                raise _Answer(answer)
        return result

    def _compute(self, name: str, original: Any, owner: Any, args: Any, kwargs: Any) -> Any:
        tl = self._tl
        if name == "fp_to_fp" and (_byte_type(args[0].dtype) or _byte_type(args[1])):
            return self._converted(*args[:2])
        if name == "fp_trunc" and args[1].scalar == tl.bfloat16:
            return self._narrowed(args[0])
        if not (name.startswith(_ARITHMETIC) and any(map(self._is_bfloat, args))):
            return original(owner, *args, **kwargs)
        wide = [self._handle(self._floats(arg), tl.float32) if self._is_bfloat(arg) else arg for arg in args]
        result = original(owner, *wide, **kwargs)
        return result if name.startswith(("fcmp", "dot", "fp_ext")) else self._narrowed(result)

    def _is_bfloat(self, value: Any) -> bool:
        return isinstance(value, self._handle) and value.dtype.scalar == self._tl.bfloat16

    def _converted(self, handle: Any, dtype: Any) -> Any:
        """To or from 8 bits as a GPU does it: a NaN stays one, and whatever else is too large becomes the largest."""
        values = self._floats(handle).astype("float32")
        if narrow := _byte_type(dtype):
            largest = torch.finfo(narrow).max
            codes = torch.from_numpy(values).clamp(-largest, largest).to(narrow).view(torch.uint8)
            return self._handle(codes.numpy(), dtype.scalar)
        if dtype.scalar == self._tl.bfloat16:
            return self._narrowed(self._handle(values, self._tl.float32))
        return self._handle(values.astype(f"float{dtype.scalar.primitive_bitwidth}"), dtype.scalar)

    def _floats(self, handle: Any) -> Any:
        if narrow := _byte_type(handle.dtype):
            return torch.from_numpy(handle.data.astype("uint8")).view(narrow).float().numpy()
        return (handle.data.astype("uint32") << 16).view("float32") if self._is_bfloat(handle) else handle.data

    def _narrowed(self, handle: Any) -> Any:
        values = handle.data.astype("float32")
        rounded = self._np.where(self._np.isnan(values), 0x7FC0, (values.view("uint32") + 0x8000) >> 16)
        return self._handle(rounded.astype("uint16"), self._tl.bfloat16)

    def _blocks(self, value: Any) -> list[Block]:
        if isinstance(value, tuple | list):
            return [block for item in value for block in self._blocks(item)]
        handle = value.handle if isinstance(value, self._tl.tensor) else value
        if not isinstance(handle, self._handle) or (values := self._floats(handle)).dtype.kind != "f":
            return []
        return [Block(values, str(handle.dtype.scalar), handle.attr)]
