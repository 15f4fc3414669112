"""Which of a layer's tensors are scanned, and when."""

import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from faultlab.hooks.dynamo import uncompiled
from faultlab.hooks.tensors import own_parameters, sparse_values, tensors_in, version_of
from faultlab.hooks.training import accumulation_hooks, calls_forward_alone, gradient_hooks
from faultlab.instruments.watch.gaps import Gaps
from faultlab.instruments.watch.layers import Label, Labels, Layer
from faultlab.instruments.watch.options import Options
from faultlab.instruments.watch.residents import Resident
from faultlab.instruments.watch.scanner import BORROWED, MASKABLE, SCALED, UNTOUCHED, Scanner

_Seen = tuple[Any, int, Any, Any]  # a weak reference to a tensor, its version, its scan, and its gradient's tap
_NOTHING: _Seen = (type(None), 0, None, None)
_MAX_CHAINS = 1 << 16


class _Tap:
    """The hook that scans one gradient. It serves every layer that took or gave the tensor, in backward's order."""

    __slots__ = ("labels", "number", "taps")
    __torch_unserializable__ = True
    taps: "Taps"
    labels: Labels
    number: int | None  # of the tensor among its node's results; None for a leaf

    @uncompiled
    def __call__(self, gradients: Any) -> None:
        taps, gradient = self.taps, gradients if self.number is None else gradients[self.number]
        if taps.sampled and gradient is not None:
            taps.scanner.scan(gradient, self.labels, taps.gradient_traits | BORROWED)


@dataclass(slots=True)
class _Parameter:
    reference: "weakref.ref[Tensor]"
    value: Resident | None  # None if its channel is off
    gradient: Label | None
    hook: int = -1  # the id of the hook that scans its gradient


class Taps:
    def __init__(self, options: Options, scanner: Scanner) -> None:
        self.sampled = False
        self.gradient_traits = 0  # SCALED while a loss scaler answers for overflows
        self.gap: object = None  # the token of the gap that the program is in
        self.scanner, self._channels = scanner, frozenset(options.channels)
        self._inputs, self._outputs = "input" in self._channels, "activation" in self._channels
        self._input_grads, self._output_grads = "input_grad" in self._channels, "output_grad" in self._channels
        self._parameters = bool(self._channels & {"weight", "bias", "weight_grad", "bias_grad"})
        # A late write may land between an input's scan and the layer's read, so a close search looks again.
        self._twice = self._inputs and (options.bad_values or options.alloc_snapshot or options.dump_tensor)
        self._sharing = not options.close_search
        self._last: _Seen = _NOTHING  # the tensor scanned last
        self._fresh: _Seen | None = None  # the same, until the program does anything
        self._chains: dict[Labels, Labels] = {}  # so that each step's gradients have the same tuples as the last's
        self._parameter_hooks: dict[int, Any] = {}
        self._leaf_hooks: list[Any] = []

    def before(self, layer: Layer, module: nn.Module, args: Any, kwargs: Any, gaps: Gaps) -> Any:
        """Returns the inputs that `after` should scan again."""
        again: Any = ()
        if self.gap is not gaps.before:
            self._fresh = None
        self.gap = layer.body.start if layer.body and calls_forward_alone(module) else None
        if self._inputs or self._input_grads:
            simple = len(args) == 1 and not kwargs and isinstance(args[0], Tensor)
            for name, tensor in (("0", args[0]),) if simple else (*tensors_in(args), *tensors_in(kwargs)):
                labels, gradient = layer.inputs[name]
                gradient = gradient if self._input_grads else ()
                if self._inputs:
                    self._scan(tensor, labels, gradient, MASKABLE, MASKABLE | UNTOUCHED)
                    if self._twice and (version := self._last[1]) >= 0:
                        again += ((labels, tensor, version),)
                else:
                    self._tap(tensor, gradient, None)
        if own_parameters(module):
            self.parameters(layer)
        for inner in layer.silent:
            self.parameters(inner)
        return again

    def after(self, layer: Layer, module: nn.Module, result: Any, again: Any, outermost: bool, gaps: Gaps) -> None:
        if not (layer.body and self.gap is layer.body.end and calls_forward_alone(module)):
            self._fresh = None
        self.gap = gaps.after
        for labels, tensor, version in again:
            if version_of(tensor) == version:
                self.scanner.scan(tensor, labels, MASKABLE | UNTOUCHED)
        for name, tensor in (("", result),) if type(result) is Tensor else tensors_in(result):
            labels, gradient = layer.outputs[name]
            gradient = gradient if self._output_grads else ()
            if self._outputs:
                traits = 0 if layer.overflows and tensor.dtype is torch.float16 else MASKABLE
                # With inputs unwatched the aim is speed, so a container's output is not scanned after its child's.
                self._scan(tensor, labels, gradient, traits, traits if self._inputs or outermost else None)
            elif gradient:
                self._tap(tensor, gradient, None)

    def parameters(self, layer: Layer) -> None:
        """Scan a layer's own parameters, once a step, and see to it that their gradients will be scanned."""
        scanner = self.scanner
        if not self._parameters or layer.parameters_step == scanner.step or (module := layer.module()) is None:
            return
        layer.parameters_step = scanner.step
        for name, parameter in own_parameters(module).items():
            if parameter is None:
                continue
            known = layer.parameters.get(name)
            if known is None or known.reference() is not parameter:
                if torch.nn.parameter.is_lazy(parameter):
                    continue
                known = layer.parameters[name] = self._meet(layer, name, parameter)
            if known.value:
                scanner.scan_resident(known.value, parameter, MASKABLE)
            if known.gradient and known.hook not in (accumulation_hooks(parameter) or ()):
                known.hook = self._hook_parameter(parameter, known.gradient)

    def loss(self, layer: Layer, tensor: Tensor) -> None:
        if "loss" in self._channels:
            self.scanner.scan(tensor, ((layer, "loss", ""),), self.gradient_traits)

    def end_step(self) -> None:
        self.gradient_traits = 0
        self._last, self._fresh, self.gap = _NOTHING, None, None
        if len(self._chains) > _MAX_CHAINS:
            self._chains.clear()
        while self._leaf_hooks:
            self._leaf_hooks.pop().remove()

    def close(self) -> None:
        self.sampled = False
        self.end_step()
        while self._parameter_hooks:
            self._parameter_hooks.popitem()[1].remove()

    def _scan(self, tensor: Tensor, labels: Labels, gradient: Labels, traits: int, if_seen: int | None) -> None:
        """Scan a tensor, or share the scan just made of it, and tap its gradient if that has labels.

        `if_seen` replaces `traits` if this was also the last tensor, and no operation has written to it since.
        """
        last = self._last
        reference, version, scan, tap = last
        fresh = last is self._fresh
        if reference() is tensor and (fresh or (version >= 0 and version == version_of(tensor))):
            if if_seen is not None and not (fresh and scan and self.scanner.repeat(scan, labels, if_seen)):
                scan, fresh = self.scanner.scan(tensor, labels, if_seen), True
        else:
            reference, version = weakref.ref(tensor), -1 if tensor.is_inference() else version_of(tensor)
            scan, tap, fresh = self.scanner.scan(tensor, labels, traits), None, True
        self._last = last = (reference, version, scan, self._tap(tensor, gradient, tap) if gradient else tap)
        self._fresh = last if fresh and self._sharing else None

    def _meet(self, layer: Layer, name: str, parameter: Tensor) -> _Parameter:
        channel = "bias" if "bias" in name else "weight"
        value = Resident(parameter, (layer, channel, name), gradient=False) if channel in self._channels else None
        gradient = (layer, f"{channel}_grad", name) if f"{channel}_grad" in self._channels else None
        return _Parameter(weakref.ref(parameter), value, gradient)

    def _hook_parameter(self, parameter: Tensor, label: Label) -> int:
        """Returns the hook's id, or -1. A parameter that several layers share has one hook."""
        if not (parameter.requires_grad and parameter.is_leaf):
            return -1
        hooks = self._parameter_hooks
        if (hook := hooks.get(id(parameter))) is not None and hook.id in (accumulation_hooks(parameter) or ()):
            return hook.id
        if len(hooks) % 1024 == 1023:  # a program may make model after model
            self._parameter_hooks = hooks = {
                key: hook for key, hook in hooks.items() if hook.hooks_dict_ref() is not None
            }
        accumulated = partial(self._accumulated, Resident(parameter, label, gradient=True))
        hook = hooks[id(parameter)] = parameter.register_post_accumulate_grad_hook(accumulated)
        return hook.id

    def _tap(self, tensor: Tensor, labels: Labels, tap: _Tap | None) -> _Tap | None:
        """See to it that a tensor's gradient will be scanned under these labels. Its `tap` may be known already."""
        if tap is None:
            if not tensor.requires_grad:
                return None
            new = _Tap()
            new.taps, new.labels = self, labels
            if (node := tensor.grad_fn) is not None:
                new.number = number = tensor.output_nr
                if (tap := node.metadata.setdefault((self, number) if number else self, new)) is new:
                    node.register_prehook(new)
                    return new
            else:
                hooks = (gradient_hooks(tensor) or {}).values()
                if (tap := next((hook for hook in hooks if type(hook) is _Tap and hook.taps is self), None)) is None:
                    new.number = None
                    self._leaf_hooks.append(tensor.register_hook(new))
                    return new
        if labels[0] not in tap.labels:
            chain = labels + tap.labels
            tap.labels = self._chains.setdefault(chain, chain)
        return tap

    @uncompiled
    def _accumulated(self, resident: Resident, parameter: Tensor) -> None:
        if not self.sampled or (gradient := parameter.grad) is None:
            return
        if gradient.is_sparse:
            self.scanner.scan(sparse_values(gradient), resident.labels, self.gradient_traits)
        elif len(accumulation_hooks(parameter)) > 1:  # the next hook may change it
            self.scanner.scan(gradient, resident.labels, self.gradient_traits)
        else:
            self.scanner.scan_resident(resident, gradient, self.gradient_traits)

    def scaled(self) -> None:
        self.gradient_traits = SCALED
