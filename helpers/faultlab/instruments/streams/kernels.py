"""Seeing Triton launches, which never pass through PyTorch's dispatcher."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from faultlab.instruments.attach import after_import
from faultlab.instruments.streams.operations import Operand
from faultlab.instruments.streams.patching import wrapped
from faultlab.instruments.streams.stacks import is_instrument

_TRITON = "triton.compiler.compiler"
_INDUCTOR = "torch._inductor.runtime.triton_heuristics"
_VALUE = re.compile(r"%[\w.$-]+")
# A pointer argument, and its name in Python if the IR has kept that.
_POINTER = re.compile(r'(%[\w.$-]+): !tt\.(?:ptr|tensordesc)(?:[^%]*?loc\("([^".]+)[^"]*"\()?')
_WRITE = re.compile(r"\btt\.(?:store|atomic_\w+|descriptor_(?:store|reduce|scatter))\b[^%]*(%[\w.$-]+)")


@contextmanager
def launches(launched: Callable[[str, int, list[Operand]], None]) -> Iterator[None]:
    """Call `launched(kernel name, stream handle, operands)` for each launch, Inductor's included."""
    accesses: dict[str, dict[str, str]] = {}
    passed: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()  # by Inductor, which leaves out constexprs

    # Every way to launch a compiled kernel asks it for this first, and here the arguments are still tensors.
    def triton_launch(original: Any, kernel: Any, grid: Any, stream: int, *args: Any) -> Any:
        function = getattr(getattr(kernel, "src", None), "fn", None)
        python = getattr(function, "fn", None)  # Inductor drops it from kernels that its workers compile
        if python is None or not is_instrument(python.__code__.co_filename):
            if kernel.hash not in accesses:
                accesses[kernel.hash] = pointer_accesses(kernel.asm.get("ttir", ""))
            names = getattr(function, "arg_names", [])
            launched(kernel.name, stream, _operands(args, names, accesses[kernel.hash].get))
        return original(kernel, grid, stream, *args)

    def inductor_launch(original: Any, tuner: Any, *args: Any, stream: int, **kwargs: Any) -> Any:
        def access(name: str) -> str | None:
            written = "out_ptr" in name or name in tuner.mutated_arg_names
            return "write" if written else "read" if name.startswith("in_ptr") else None

        if (names := passed.get(tuner)) is None:
            constants = {p.name for p in getattr(tuner.fn, "params", ()) if p.is_constexpr}  # none if interpreted
            names = passed[tuner] = [name for name in tuner.fn.arg_names if name not in constants]
        launched(tuner.fn.__name__, stream, _operands(args, names, access))
        return original(tuner, *args, stream=stream, **kwargs)

    with ExitStack() as hooks:
        active = True

        def hook(module: str, owner: str, method: str, call: Callable[..., Any]) -> None:
            if active:
                hooks.enter_context(wrapped(getattr(sys.modules[module], owner), method, call))

        finders = list(sys.meta_path)
        after_import(_TRITON, lambda: hook(_TRITON, "CompiledKernel", "launch_metadata", triton_launch))
        after_import(_INDUCTOR, lambda: hook(_INDUCTOR, "CachingAutotuner", "run", inductor_launch))
        ours = [finder for finder in sys.meta_path if finder not in finders]
        try:
            yield
        finally:
            active = False
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder not in ours]


def pointer_accesses(ttir: str) -> dict[str, str]:
    """Whether a kernel writes or only reads each pointer argument. Those that its IR leaves in doubt are left out."""
    _, _, kernel = ttir.partition("tt.func public")
    signature, *body = kernel.split("\n")
    arguments = {value: name or value[1:] for value, name in _POINTER.findall(signature)}
    origins = {value: {value} for value in arguments}
    written: set[str] = set()
    doubt = False
    for line in body:
        if store := _WRITE.search(line):
            written |= origins.get(store[1], set())
            doubt |= not origins.get(store[1])
        elif "tt.call" in line or "inline_asm" in line:
            doubt = True
        elif " = " in line and "load" not in line.split(" = ")[1].split(" ")[0]:
            for carried, start in re.findall(r"[(,] ?(%[\w.$-]+) = (%[\w.$-]+)", line):  # a loop's variables
                origins[carried] = origins.get(start, set())
            results, _, operands = line.partition(" = ")
            sources = [origins.get(value, set()) for value in _VALUE.findall(operands)]
            for result in _VALUE.findall(results):
                origins[result] = set().union(*sources) if "scf." not in operands else set()
    kinds: dict[str, set[str]] = {}  # the pointers of a tuple share its name
    for value, name in arguments.items():
        kinds.setdefault(name, set()).add("write" if value in written else "doubt" if doubt else "read")
    return {name: kind.pop() for name, kind in kinds.items() if kind in ({"read"}, {"write"})}


def _operands(args: tuple[Any, ...], names: list[str], access: Callable[[str], str | None]) -> list[Operand]:
    operands: list[Operand] = []
    for at, value in enumerate(args):
        name = names[at] if at < len(names) else None
        # Tensor descriptors and reinterpreted tensors keep theirs in `base`.
        operands.append((getattr(value, "base", value), access(name) if name else None, name))
    return operands
