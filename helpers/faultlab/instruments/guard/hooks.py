"""Putting the guard's hooks in place, each once its module is imported, and taking them out again."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from faultlab.evidence.report import Unchecked
from faultlab.instruments.attach import after_import
from faultlab.instruments.guard import graphs, launchers
from faultlab.instruments.untraced import tell_dynamo

_HOOKS: dict[str, tuple[Callable[[ModuleType, launchers.Replace], None], str]] = {
    "torch": (tell_dynamo, "kernels launched after a graph break"),
    "triton.backends.nvidia.driver": (launchers.hook_triton, "Triton's kernels"),
    "torch._inductor.runtime.static_triton_launcher": (launchers.hook_inductor, "kernels from torch.compile"),
    "torch.cuda.graphs": (graphs.hook_graphs, "CUDA graphs captured earlier"),
    "torch._inductor.cudagraph_trees": (graphs.hook_graph_trees, "torch.compile's CUDA graphs"),
}


class Hooks:
    def __init__(self) -> None:
        self._replaced: list[tuple[Any, str, Any]] = []
        self._failures: dict[str, str] = {}
        before = list(sys.meta_path)
        for name in _HOOKS:
            after_import(name, partial(self._hook, name))
        self._finders = [finder for finder in sys.meta_path if finder not in before]

    def _hook(self, name: str) -> None:
        try:
            _HOOKS[name][0](sys.modules[name], self._replace)
        except (AttributeError, ImportError, KeyError) as error:
            self._failures[name] = str(error)

    def _replace(self, owner: Any, name: str, value: Any) -> None:
        self._replaced.append((owner, name, vars(owner)[name]))
        setattr(owner, name, value)

    def blind_spots(self) -> Iterator[Unchecked]:
        """Ways of launching Triton kernels, in use in this process, that go round the hooks."""
        for name, error in self._failures.items():
            yield Unchecked(_HOOKS[name][1], f"the guard could not hook {name}: {error}")
        if getattr(sys.modules.get("torch._inductor.config"), "cpp_wrapper", False):
            yield Unchecked("kernels from torch.compile", "with cpp_wrapper on, they are launched from C++")
        if (knobs := sys.modules.get("triton.knobs")) and knobs.runtime.interpret:
            yield Unchecked("Triton's kernels", "with TRITON_INTERPRET set, they run on the CPU")

    def remove(self) -> None:
        for finder in self._finders:
            if finder in sys.meta_path:
                sys.meta_path.remove(finder)
        for owner, name, original in reversed(self._replaced):
            setattr(owner, name, original)
        graphs.retire_nodes()
