"""Names for modules, and which of them the options choose. Nothing here keeps a module alive."""

import gc
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from inspect import getattr_static
from itertools import count
from types import FunctionType
from typing import Any

from torch import nn

from faultlab.errors import BadInput
from faultlab.hooks.tensors import COMPILED_MODULE, MATRIX_PRODUCTS, is_built, own_modules
from faultlab.instruments.watch.gaps import Body, body_of
from faultlab.instruments.watch.options import Options

ROOT = "<root>"
_REPLICATORS = (nn.parallel.DistributedDataParallel, nn.DataParallel)
_MAX_LISTED = 200


@dataclass(eq=False, slots=True)
class Layer:
    name: str
    type: str
    module: "weakref.ref[nn.Module]"
    chosen: bool
    closer: bool  # its operations get the closer look
    overflows: bool  # a matrix product, whose float16 output can reach -inf with no mask involved
    called: bool = False
    parameters_step: int = -1  # when its parameters were last scanned
    silent: list["Layer"] = field(default_factory=list)  # those inside it that it uses without a visible call
    body: Body | None = None  # of its forward method, if it has layers inside it
    parameters: dict[str, Any] = field(default_factory=dict)  # what the taps know of each, by name
    inputs: "_Labels" = field(init=False)
    outputs: "_Labels" = field(init=False)

    def __post_init__(self) -> None:
        self.inputs, self.outputs = _Labels(self, "input", "input_grad"), _Labels(self, "activation", "output_grad")


Label = tuple[Layer, str, str]  # the layer, the channel, and the tensor's name
Labels = tuple[Label, ...]


class _Labels(dict[str, tuple[Labels, Labels]]):
    """By a tensor's name, the labels of its value and of its gradient. Made once, to spare the garbage collector."""

    def __init__(self, layer: Layer, *channels: str) -> None:
        self._layer, self._channels = layer, channels

    def __missing__(self, name: str) -> tuple[Labels, Labels]:
        value, gradient = (((self._layer, channel, name),) for channel in self._channels)
        if len(self) < _MAX_LISTED:
            self[name] = value, gradient
        return value, gradient


class Layers:
    def __init__(self, options: Options) -> None:
        self.by_id: dict[int, Layer] = {}
        self._options = options
        self._roots: weakref.WeakValueDictionary[str, nn.Module] = weakref.WeakValueDictionary()
        self._unmatched = {
            (option, pattern) for option in ("layers", "types", "closer_look") for pattern in getattr(options, option)
        }
        self._listing: dict[str, str] = {}

    def add(self, model: nn.Module, parent: Layer | None = None) -> None:
        """Name a model's layers as `named_modules` does. Those of a second model start with the name of its class."""
        model = _unwrapped(model)
        if parent:
            prefix = f"{parent.name}.<{type(model).__name__}>"
        else:
            name = type(model).__name__
            prefixes = (f"{name}#{number}" if number > 1 else name for number in count(1))
            prefix = (
                ""
                if own_modules(model) and "" not in self._roots
                else next(p for p in prefixes if p not in self._roots)
            )
            self._roots[prefix] = model
        for local, module in _walk(model):
            if id(module) not in self.by_id:
                self._add_one(".".join(filter(None, (prefix, local))) or ROOT, local, module)

    def find(self, module: nn.Module, parent: Layer | None, adopt: bool) -> Layer | None:
        """The layer for a module that `by_id` lacks. A compiled wrapper stands for the module that it wraps."""
        inner = _unwrapped(module)
        if adopt and id(inner) not in self.by_id:
            self.add(inner, parent)
        return None if isinstance(module, _REPLICATORS) else self.by_id.get(id(inner))

    def inside(self, module: nn.Module) -> list[Layer]:
        return [layer for _, child in _walk(module) if (layer := self.by_id.get(id(child)))]

    def never_called(self) -> list[str]:
        return [
            layer.name
            for layer in list(self.by_id.values())
            if layer.chosen and not layer.called and (module := layer.module()) is not None and _is_callable(module)
        ]

    def check_patterns(self, *, search_process: bool) -> None:
        """Raise for a pattern that matches no layer. `search_process` also tries modules that have not run yet."""
        if self._unmatched and search_process:
            for model in [item for item in gc.get_objects() if issubclass(type(item), nn.Module)]:
                for local, module in _walk(model) if is_built(model) else ():
                    self._matches(f"{type(model).__name__}.{local}", local, module)
        if self._unmatched:
            option, pattern = min(self._unmatched)
            lines = [f"  {name} ({kind})" for name, kind in self._listing.items()]
            lines += ["  ..."] * (len(lines) == _MAX_LISTED)
            raise BadInput(f"{option}={pattern!r} matches no layer. The layers are:\n" + "\n".join(lines))

    def _add_one(self, name: str, local: str, module: nn.Module) -> None:
        matched = self._matches(name, local, module)
        chosen = bool(matched & {"layers", "types"}) or not (self._options.layers or self._options.types)
        key = id(module)
        reference = weakref.ref(module, lambda _: self.by_id.pop(key, None))
        overflows = isinstance(module, MATRIX_PRODUCTS)
        layer = Layer(name, type(module).__name__, reference, chosen, "closer_look" in matched, overflows)
        if own_modules(module) and isinstance(forward := getattr_static(type(module), "forward"), FunctionType):
            layer.body = body_of(forward.__code__)
        self.by_id[key] = layer
        if len(self._listing) < _MAX_LISTED:
            self._listing[name] = type(module).__name__

    def _matches(self, name: str, local: str, module: nn.Module) -> set[str]:
        """The options that have a pattern for this module."""
        kinds = [kind.__name__ for kind in type(module).__mro__]
        hits = {
            (option, pattern)
            for option, names in (("layers", (name, local)), ("types", kinds), ("closer_look", (name, local)))
            for pattern in getattr(self._options, option)
            if _any_match(names, pattern)
        }
        self._unmatched -= hits
        return {option for option, _ in hits}


def _any_match(names: Iterable[str], pattern: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def _unwrapped(module: nn.Module) -> nn.Module:
    while True:
        name = "module" if isinstance(module, _REPLICATORS) else COMPILED_MODULE
        if name not in own_modules(module):
            return module
        module = own_modules(module)[name]


def _walk(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for name, module in model.named_modules():
        if _unwrapped(module) is module:
            yield ".".join(part for part in name.split(".") if part != COMPILED_MODULE), module


def _is_callable(module: nn.Module) -> bool:
    """Containers have no forward, and MultiheadAttention only borrows the parameters of its `out_proj`."""
    return type(module).forward is not nn.Module.forward and not isinstance(
        module, nn.modules.linear.NonDynamicallyQuantizableLinear
    )
