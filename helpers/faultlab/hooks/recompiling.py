"""Compiling a traced graph again, outside Dynamo: with another backend, or with switches or passes turned off.

Passes, decompositions and lowerings are turned off at the points that PyTorch's bisector has for them. Its own search
is not used, as that prints, keeps its state in files, and overrides the backend of every `torch.compile`.
"""

import copy
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import torch

from faultlab.hooks.patching import replace
from faultlab.hooks.traced_graphs import Traced

AOT, DECOMPOSED = "aot_eager", "aot_eager_decomp_partition"
INDUCTOR = "inductor"
CONFIG = "torch._inductor.config"
CUDA_GRAPHS = "triton.cudagraphs"
# Inductor's optimisations, each with the value that turns it off. The most particular come first.
_SWITCHES = {
    "loop_ordering_after_fusion": False,
    "loop_index_inversion_in_fusion": False,
    "pattern_matcher": False,
    "joint_graph_constant_folding": False,
    "split_cat_fx_passes": False,
    "online_softmax": False,
    "triton.mix_order_reduction": False,
    "triton.persistent_reductions": False,
    "triton.coalesce_tiling_analysis": False,
    "triton.use_block_ptr": False,
    "triton.cooperative_reductions": False,
    "combo_kernels": False,
    "split_reductions": False,
    "unroll_reductions_threshold": 1,
    "layout_optimization": False,
    "comprehensive_padding": False,
    "shape_padding": False,
    "max_autotune": False,
    "reorder_for_locality": False,
    "reorder_for_peak_memory": False,
    "inplace_buffers": False,
    "allow_buffer_reuse": False,
    "emulate_precision_casts": True,
    "cpp_wrapper": False,
    "cpp.enable_tiling_heuristics": False,
    "cpp.simdlen": 1,
    "epilogue_fusion": False,
    "max_fusion_size": 1,
}


class Step(NamedTuple):
    """Something that the compiler does, and that the bisector can leave out."""

    subsystem: str  # as in "post_grad_passes", "decomposition" or "lowerings"
    name: str


@dataclass
class Recipe:
    backend: str | None = None  # by default the program's own
    switches: dict[str, Any] = field(default_factory=dict)
    without: Collection[Step] = ()
    met: dict[Step, None] = field(default_factory=dict)  # filled in as it compiles

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Around the forward and the backward call, as a backward graph is compiled when it first runs."""
        from torch._inductor.compiler_bisector import CompilerBisector

        def is_off(backend: str, subsystem: str, describe: Callable[[], str] | None = None) -> bool:
            if describe is None:
                return False
            step = Step(subsystem, _step_name(subsystem, describe))
            self.met[step] = None
            return step in self.without

        with ExitStack() as stack:
            stack.callback(replace(CompilerBisector, "disable_subsystem", staticmethod(is_off)))
            stack.enter_context(torch._inductor.config.patch(self._config()))
            stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
            yield

    def build(self, graph: Traced, args: Sequence[Any], earlier: Sequence[Any] | None = None) -> Callable[..., Any]:
        """To be called on `args` only. Sizes that were symbolic in the program's own compilation are symbolic again.

        Given `earlier` arguments it is compiled for those, and then must have assumed nothing that `args` break.
        """
        from torch._dynamo.backends.registry import lookup_backend
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        backend = lookup_backend(self.backend) if self.backend else graph.backend
        if not self.backend and graph.backend_name == INDUCTOR and hasattr(backend, "config"):
            backend = copy.copy(backend)
            backend.config = backend.config | self._config()
        mode = torch._subclasses.FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
        examples = [
            _example(mode, at, *pair) for at, pair in enumerate(zip(earlier or args, graph.dynamic, strict=True))
        ]
        with torch._guards.tracing(torch._guards.TracingContext(mode)):
            compiled = backend(graph.fresh_module(), examples)
        sized = [at for at, one in enumerate(examples) if isinstance(one, torch.Tensor | torch.SymInt)]
        if earlier and not mode.shape_env.evaluate_guards_for_args(
            *([of[at] for at in sized] for of in (examples, args))
        ):
            raise ValueError("it was compiled for other sizes")
        return compiled

    def _config(self) -> dict[str, Any]:
        """A cache would skip the passes, and a CUDA graph would share the program's memory pool.

        The autotuner's setting is part of a kernel's text, so ours are never the program's own objects. Inductor would
        tune those again, and another block size changes the program's rounding.
        """
        caches = dict.fromkeys(("fx_graph_cache", "fx_graph_remote_cache", "autotune_local_cache"), False)
        return {**caches, CUDA_GRAPHS: False, **self.switches}


def switches(graph: Traced) -> dict[str, Any]:
    """Those that this torch has, and that are not off already."""
    return {name: off for name, off in _SWITCHES.items() if setting(graph, name, off) != off}


def setting(graph: Traced, name: str, default: Any = None) -> Any:
    from torch._inductor import config

    in_force = reduce(lambda owner, part: getattr(owner, part, default), name.split("."), config)
    return getattr(graph.backend, "config", {}).get(name, in_force)


def switch_for(step: Step) -> dict[str, Any]:
    """With which a program can leave a pass out, if this torch has one."""
    known = step.subsystem.endswith("passes") and hasattr(torch._inductor.config, "disabled_passes")
    return {"disabled_passes": step.name} if known else {}


def _step_name(subsystem: str, describe: Callable[[], str]) -> str:
    """A lowering is described by its node's name, and a decomposition by its operator's repr."""
    words = describe()
    if subsystem == "lowerings":
        return re.sub(r"(_default|_tensor)?(_\d+)?$", "", words)
    return found[1] if (found := re.search(r"op='([\w.]+)'", words)) else words


def _example(mode: Any, at: int, value: Any, dynamic: tuple[int, ...] | None) -> Any:
    from torch._dynamo.source import LocalSource
    from torch.fx.experimental.symbolic_shapes import DimDynamic, StatelessSymbolicContext

    source = LocalSource(f"argument_{at}")
    if isinstance(value, torch.Tensor) and not value.dim() and value.is_floating_point():
        return mode.from_tensor(value, static_shapes=True)  # given a source, it would be taken for a symbolic float
    if isinstance(value, torch.Tensor):
        sizes = [DimDynamic.DUCK if one in (dynamic or ()) else DimDynamic.STATIC for one in range(value.dim())]
        context = StatelessSymbolicContext(dynamic_sizes=sizes)
        return mode.from_tensor(value, static_shapes=False, source=source, symbolic_context=context)
    if dynamic is not None and isinstance(value, int):
        symbol = mode.shape_env.create_symbol(value, source, DimDynamic.DUCK, positive=None if value < 2 else True)
        return mode.shape_env.create_symintnode(symbol, hint=value, source=source)
    return value
