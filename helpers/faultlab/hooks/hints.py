"""What a kernel's own source promises the compiler: `tl.multiple_of`, `tl.max_contiguous` and `tl.max_constancy`."""

import linecache
import re
import tempfile
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from faultlab.errors import Inconclusive
from faultlab.evidence.findings import Frame
from faultlab.hooks import Undo, launches
from faultlab.hooks.kernels import Kernel, Launch, Start, TritonKernel, own_cache
from faultlab.hooks.patching import wrap

_HINT = re.compile(r"\btt\.(?=(?:divisibility|contiguity|constancy)(?:_arg\d+)? = dense)")
_CALL = re.compile("multiple_of|max_contiguous|max_constancy")
_PLACE = re.compile(r'"([^"]+)":(\d+):\d+|(#loc\d*)')
_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion")
_NEARBY = 30  # lines from a value to the hint about it
_loaded: list[Any] = []  # a kernel that is collected may be unloaded


def hinted_lines(ttir: str) -> list[int]:
    """Of the IR, from 0."""
    return [number for number, line in enumerate(ttir.split("\n")) if _HINT.search(line)]


def source_of(ttir: str, line: int, source_file: str | None) -> Frame:
    """The IR knows where the value was made, so the hint is the next one in that file.

    `source_file` corrects the kernel's own path: Triton's cache keeps that of the first copy that it compiled.
    """
    places = dict(re.findall(r"(?m)^(#loc\d*) = (.*)", ttir))
    text = ttir.split("\n")[line].rpartition(" loc(")[2]
    while (found := _PLACE.search(text)) and found[3]:
        text = places.get(found[3], "")
    if not found:
        return Frame()
    file, first = found[1], int(found[2])
    if source_file and places.get("#loc", "").startswith(f'loc("{file}":'):
        file = source_file
    lines = (number for number in range(first, first + _NEARBY) if _CALL.search(linecache.getline(file, number)))
    return Frame(file=file, line=next(lines, first))


def compile_without(ttir: str, lines: Collection[int], metadata: Any, target: Any = None) -> Any:
    import triton

    kept = [_HINT.sub("tt.unused_", line) if at in lines else line for at, line in enumerate(ttir.split("\n"))]
    with tempfile.TemporaryDirectory(prefix="faultlab-kernels-") as folder, own_cache():
        (path := Path(folder, "kernel.ttir")).write_text("\n".join(kept), encoding="utf-8")
        return triton.compile(str(path), target, {name: metadata[name] for name in _OPTIONS if name in metadata})


def without(kernel: Kernel, lines: Collection[int]) -> Start:
    """What launches the kernel as it would be with no hints on these lines of its IR. No subscriber hears of it."""
    if not isinstance(kernel, TritonKernel):
        raise Inconclusive("it is launched by Inductor")
    kinds = list(vars(kernel)["_compiled"].src.signature.values())
    if any(not isinstance(kind, str) or kind.startswith("tensordesc") for kind in kinds):
        raise Inconclusive("it takes tuples or descriptors")
    try:
        _loaded.append(built := compile_without(kernel.code("ttir"), lines, kernel.metadata))
        with own_cache():
            call = launches.unheard(built.run)
    except Exception as error:
        raise Inconclusive(f"it does not compile without them: {error!r:.150}") from error

    def start(launch: Launch) -> None:
        given = [value for value, kind in zip(launch.arguments, kinds, strict=False) if kind != "constexpr"]
        call(*launch.grid, launch.stream, built.function, built.packed_metadata, None, None, None, *given)

    return start


def on_multiple_of(claimed: Callable[[Any, int], None]) -> Undo:
    """In the interpreter. `claimed` is given a scalar's or a vector's values in an array, and their supposed factor."""
    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter as module

    def hint(original: Any, input: Any, values: Any) -> Any:
        factors = [getattr(one, "value", one) for one in (values if isinstance(values, list | tuple) else [values])]
        data = input.handle.data if isinstance(input, tl.tensor) else np.array([getattr(input, "value", input)])
        is_pointer = isinstance(input, tl.tensor) and input.dtype.is_ptr()
        if (
            data.ndim == 1
            and data.dtype.kind in "iu"
            and type(factors[0]) is int
            and not (is_pointer and len(data) > 1)
        ):
            claimed(data, factors[0])
        return original(input, values)

    def patch(original: Any, language: Any, *rest: Any) -> None:
        original(language, *rest)
        language.multiple_of = partial(hint, language.multiple_of)  # the interpreter restores what it replaced

    return wrap(module, "_patch_lang_core", patch)
