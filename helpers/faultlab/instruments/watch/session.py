"""The watch itself: it follows module calls, divides them into steps, and passes results to the journal."""

import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn

from faultlab.errors import BadInput, FaultlabError
from faultlab.evidence.report import Unchecked
from faultlab.evidence.watch import BAD_OPTIONS, Diagnosis
from faultlab.hooks import graphs, training
from faultlab.hooks.driver import beside_captures
from faultlab.hooks.tensors import own_modules, own_parameters
from faultlab.hooks.training import graph_task
from faultlab.instruments.session import Session
from faultlab.instruments.watch import DECLARATION, IDLE, cpu_lane, gaps
from faultlab.instruments.watch.closer import CloserLook
from faultlab.instruments.watch.history import History
from faultlab.instruments.watch.journal import Journal
from faultlab.instruments.watch.layers import Layer, Layers
from faultlab.instruments.watch.options import Options
from faultlab.instruments.watch.scanner import Scanner
from faultlab.instruments.watch.taps import Taps

_STALL_SECONDS = 0.5  # after this long in one step, its scans so far are collected: it may never end


class _Calls(threading.local):
    def __init__(self) -> None:
        self.stack: list[Layer] = []


class Watch(Session):
    declaration, idle = DECLARATION, IDLE

    def __init__(self, folder: Path | None = None, model: nn.Module | None = None, options: Options | None = None):
        super().__init__(folder)
        self.options = options = options or Options.read({"output_dir": folder})
        self._model = model
        self._journal = Journal(options, self)
        self._layers = Layers(options)
        self._scanner = Scanner(options, self._journal.note_unchecked)
        self._taps = Taps(options, self._scanner)
        self._calls = _Calls()
        self._collecting = threading.RLock()
        self._collected_at = time.monotonic()
        self._outermost: dict[str, None] = {}  # the names of the modules that the program called in this step
        self._loss = Layer("<loss>", "Tensor", weakref.ref(nn.Identity()), True, False, False)
        self._stopped = self._raised = False
        self._thrifty = not options.close_search  # scans may be shared, or wait for the end of a pass
        self._journal.share_counts()
        if model is not None:
            self._layers.add(model)
            self._layers.check_patterns(search_process=False)

    @property
    def diagnosis(self) -> Diagnosis | None:
        return next(iter(self._journal.diagnoses), None)

    def start(self) -> None:
        self.keep(self._taps.close, graphs.listen(graphs.Listener()))
        self.keep(training.on_module_call(self._call), training.on_backward(self._backward))
        self.keep(training.on_loss_scaling(self._scale))
        if self.options.alloc_snapshot:
            self._journal.history = History()
            self.keep(self._journal.history.stop)
        if self.options.closer_look:
            closer = CloserLook(self.options, lambda: self._calls.stack, lambda: self._scanner.step)
            self._scanner.origin_of = closer.origin_of
            self.keep(closer.start())

    def self_test(self) -> str | None:
        """Of the scan on the CPU. The one on the GPU is tried when the first GPU tensor comes."""
        return None if cpu_lane.finds_a_planted_nan() else "missed a planted NaN"

    def gather(self) -> None:
        if self.folder and time.monotonic() > self._collected_at + _STALL_SECONDS:
            self._scanner.bystander = threading.get_ident()
            with graphs.holding_off() as no_capture, beside_captures() if self._scanner.uses_gpu else nullcontext():
                if no_capture and self._collecting.acquire(timeout=0.1):
                    self._guarded(self._receive, False)
                    self._collecting.release()
        self._journal.share_counts()

    def raise_if_due(self) -> None:
        """What a `with` block raises as it ends."""
        if self._scanner.step == 0:
            self._check_patterns()
        self._raise_if_asked()

    def _check_patterns(self, *, ending: bool = False) -> None:
        try:
            self._layers.check_patterns(search_process=True)
        except BadInput as error:
            if not self.folder:
                raise
            self.distrust([Unchecked(BAD_OPTIONS, str(error))])  # the command that attached us gives the message
            if not ending:
                sys.exit(BadInput.exit_code)

    def finish(self) -> None:
        if self.folder and self._scanner.step == 0 and not self.broken:
            self._check_patterns(ending=True)
        self._collect(wait=True)
        self._stopped = True
        self._taps.close()
        self._guarded(self._scanner.close)
        journal = self._journal
        if self._scanner.step < 0:
            self.leave_out(IDLE)
        elif names := self._layers.never_called():
            listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
            journal.note_unchecked(
                f"the layers {listed}", "they ran only in compiled code or a CUDA graph, or not at all"
            )
        if self.options.sample_every > 1:
            journal.note_unchecked("steps between samples", f"one step in {self.options.sample_every} was scanned")
        if skips := journal.counts["scaler_skips"] * (not journal.scaler_failed):
            journal.note_unchecked(f"the gradients of {skips} of the steps", "they overflowed under a loss scaler")
        journal.share_counts()
        journal.close()

    def _call(self, original: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
        stack = self._calls.stack
        layer = self._layers.by_id.get(id(module))
        if layer is None:
            parent = stack[-1] if stack else None
            layer = self._guarded(self._layers.find, module, parent, self._model is None or parent is not None)
        taps = self._taps
        if layer is None or not stack and training.is_tracing():
            taps.gap = None
            return original(module, *args, **kwargs)
        outermost = not stack and graph_task() < 0  # else a checkpoint is being recomputed
        if outermost:
            self._enter_outermost(layer, module)
            self._scanner.in_pass = self._thrifty
        again, around = (), gaps.UNKNOWN
        if scanned := taps.sampled and layer.chosen:
            try:
                if stack and self._thrifty:
                    around = gaps.around(sys._getframe(2))  # beyond the wrapper of `__call__`
                again = taps.before(layer, module, args, kwargs, around)
            except Exception as error:
                self._note_error(error)
        else:
            taps.gap = None
        stack.append(layer)
        try:
            result = original(module, *args, **kwargs)
        except BaseException:
            taps.gap = None
            if outermost:
                self._guarded(self._scanner.end_pass)
            raise
        finally:
            stack.pop()
        if not layer.called:
            self._guarded(self._first_call, layer, module)
        if scanned:
            try:
                taps.after(layer, module, result, again, outermost, around)
            except Exception as error:
                self._note_error(error)
        else:
            taps.gap = None
        if outermost:
            self._guarded(self._scanner.end_pass)
        return result

    def _first_call(self, layer: Layer, module: nn.Module) -> None:
        """Take on the parameters of the layers inside this one that it did not call, as in a compiled model."""
        layer.called = True
        if layer.chosen:
            inside = self._layers.inside(module)
            taken = {silent for inner in inside for silent in inner.silent}
            layer.silent = [inner for inner in inside if inner.chosen and not inner.called and inner not in taken]
            for inner in (layer, *layer.silent) if self._taps.sampled else ():
                self._taps.parameters(inner)

    def _enter_outermost(self, layer: Layer, module: nn.Module) -> None:
        """A step ends when the program calls a module again, unless that is a mere function such as a shared ReLU."""
        seen = self._outermost
        if not seen or (
            layer.name in seen and (layer.name == next(iter(seen)) or own_modules(module) or own_parameters(module))
        ):
            self._begin_step()
        seen[layer.name] = None

    def _begin_step(self) -> None:
        if not self.begin_work():
            self._taps.sampled = False
            return
        if self._scanner.step < 0:
            self._journal.open()
        elif self._scanner.step == 0:
            self._check_patterns()
        self._collect(wait=False)
        self._raise_if_asked()
        self._outermost.clear()
        self._taps.end_step()
        if self.options.stop_at_first and self._journal.diagnoses and not self._stopped:
            self._collect(wait=True)
            self._stopped = True
            self._journal.note_unchecked("steps after the first bad one", "stop_at_first is set")
        self._scanner.step += 1
        self._taps.sampled = not self._stopped and self._scanner.step % self.options.sample_every == 0
        self._journal.counts["steps"] += self._taps.sampled

    def _backward(self, original: Callable[..., Any], loss: torch.Tensor, args: Any, kwargs: Any) -> Any:
        if graph_task() >= 0:
            return original(loss, *args, **kwargs)
        if not self._outermost and self._model is not None:  # the whole forward pass is in a compiled function
            traits = self._taps.gradient_traits
            self._begin_step()
            self._taps.gradient_traits = traits
            for layer in self._layers.inside(self._model) if self._taps.sampled else ():
                if layer.chosen:
                    self._guarded(self._taps.parameters, layer)
        if self._taps.sampled:
            self._taps.loss(self._loss, loss)
        self._guarded(self._scanner.end_pass)  # a module may call backward itself
        # With several ranks, hooks that we cannot see reduce the gradients before the pass ends.
        self._scanner.in_pass = self._thrifty and not (distributed.is_available() and distributed.is_initialized())
        try:
            return original(loss, *args, **kwargs)
        finally:
            self._guarded(self._scanner.end_pass)
            self._collect(wait=False)

    def _scale(self, original: Callable[..., Any], scaler: Any, args: Any, kwargs: Any) -> Any:
        if scaler.is_enabled() and not self._journal.scaler_failed:
            self._taps.scaled()
            self._journal.loss_scale = scaler.get_scale
        return original(scaler, *args, **kwargs)

    def _collect(self, *, wait: bool) -> None:
        with self._collecting:
            self._guarded(self._receive, wait)

    def _receive(self, wait: bool) -> None:
        self._collected_at = time.monotonic()
        self._scanner.send()
        for batch in self._scanner.arrivals(wait=wait):
            self._journal.receive(batch)
        self._scanner.keep &= self._journal.dump is None
        self.broken |= self._scanner.broken

    def _guarded(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """A failure of ours, or of the GPU under us, must neither stop the program nor pass for a clean result."""
        try:
            return action(*arguments)
        except Exception as error:
            self._note_error(error)
            return None

    def _note_error(self, error: Exception) -> None:
        self._taps.gap = None
        reason = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
        self._journal.note_unchecked("some scans", f"the watch met an error: {reason}")

    def _raise_if_asked(self) -> None:
        if self.options.raise_at_first and self.diagnosis and not self._raised:
            self._raised = True
            raise FaultlabError(self.diagnosis.finding.summary)
