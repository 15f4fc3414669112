"""Where the program is: its stack, its module and its step. A place is cheap to take, and is put in words later."""

import linecache
import re
import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from torch import nn

from faultlab.evidence.findings import Frame
from faultlab.hooks import frames, training
from faultlab.hooks.tensors import COMPILED_MODULE

_MAX_NODES = 50_000
_TRAINER = re.compile(r"(transformers|lightning(?:[/\\]pytorch)?[/\\]trainer)[/\\]trainer\.py$")
_FRAMEWORKS = ("transformers.trainer", "lightning.pytorch", "pytorch_lightning")


class Moment(NamedTuple):
    step: int | None = None
    words: str = ""  # as in "at global_step 7 of Trainer"
    model: Callable[[], nn.Module | None] = lambda: None  # whose attributes name the layers


class Call(NamedTuple):
    name: str  # as in "model.layers.0.mlp (LlamaMLP)"
    module: Callable[[], nn.Module | None]
    model: Callable[[], nn.Module | None]  # of which it is an attribute


class Place(NamedTuple):
    stack: frames.Stack
    call: Call | None = None
    moment: Moment = Moment()
    node: str | None = None  # in a backward pass, the name of autograd's node
    forward: "Place | None" = None  # which made that node
    inner: tuple[Frame, ...] = ()  # inside a kernel or a compiled graph

    def frames(self) -> tuple[Frame, ...]:
        """Innermost first. In a backward pass, those that autograd called, and then those of the forward pass."""
        found = frames.frames(self.stack)
        if self.forward:
            engine = next((at for at, frame in enumerate(found) if frame.function == "_engine_run_backward"), 0)
            found = found[:engine] + self.forward.frames()
        return tuple(Frame(one.function, frames.source_name(one.file or ""), one.line) for one in self.inner) + found

    def text(self, frame: Frame, lines: int = 1) -> str:
        """From a frame's line on, as far as the end of its function."""
        stack = self.stack + (self.forward.stack if self.forward else ())
        codes = [code for code in stack[::2] if frames.source_name(code.co_filename) == frame.file]
        file, first = codes[0].co_filename if codes else frame.file or "", frame.line or 0
        ends = (line or 0 for code in codes if code.co_name == frame.function for *_, line in code.co_lines())
        last = min(first + lines - 1, max([first, *ends]))
        return "".join(linecache.getline(file, line) for line in range(first, last + 1)).strip()

    def layer(self) -> str | None:
        call = self.call or (self.forward and self.forward.call)
        return call.name if call else None


class _Thread(threading.local):
    call: Call | None = None
    node = -1  # the last that it made
    inner: tuple[Frame, ...] = ()
    hidden = False  # inside a kernel or a compiled graph


class Places:
    def __init__(self) -> None:
        self.thread = _Thread()
        self.moment = Moment()
        self._stacks = frames.Stacks()
        self._nodes: dict[int, Place] = {}
        self._older_nodes: dict[int, Place] = {}
        self._calls: dict[tuple[int, int], Call] = {}
        self._steps = self._model_calls = 0
        self._first_model: Callable[[], nn.Module | None] = lambda: None

    def here(self) -> Place:
        thread, node = self.thread, training.running_node()
        if node is None:
            return Place(self._stacks.here(), thread.call, self.moment, None, None, thread.inner)
        number = training.node_number(node)
        forward = self._nodes.get(number) or self._older_nodes.get(number)
        return Place(self._stacks.here(), thread.call, self.moment, node.name(), forward, thread.inner)

    def note_nodes(self) -> None:
        """If autograd has made nodes since the last call, this is their place."""
        thread, last = self.thread, training.last_node_number()
        if last != thread.node:
            first, thread.node = max(thread.node + 1, last - 1000), last
            place = Place(self._stacks.here(), thread.call, self.moment, inner=thread.inner)
            for number in range(first, last + 1):
                self._nodes[number] = place
            if len(self._nodes) > _MAX_NODES:
                self._nodes, self._older_nodes = {}, self._nodes

    def enter(self, module: nn.Module) -> Call | None:
        """Returns the caller, to be put back afterwards."""
        caller = self.thread.call
        if caller is None and training.graph_task() < 0:
            self.look_for_a_trainer()
            self._count_call(module)
        model = caller.model() if caller else self.moment.model()
        model = module if model is None else model
        call = self._calls.get((id(model), id(module)))
        self.thread.call = (
            call if call and call.module() is module and call.model() is model else self._name(model, module)
        )
        return caller

    def _name(self, model: nn.Module, module: nn.Module) -> Call:
        if len(self._calls) > _MAX_NODES:
            self._calls.clear()
        named = model.named_modules() if module is not model else ()
        for path, inner in (("", module), *named):
            path, kind = path.replace(f"{COMPILED_MODULE}.", ""), type(inner).__name__
            call = Call(f"{path} ({kind})" if path else kind, weakref.ref(inner), weakref.ref(model))
            self._calls[id(model), id(inner)] = call
        return self._calls[id(model), id(module)]

    def _count_call(self, module: nn.Module) -> None:
        """Until there is a backward pass, a step is a call of the model that was called first."""
        if self._steps or self.moment.model() is not None:
            return
        if self._first_model() is None:
            self._first_model, self._model_calls = weakref.ref(module), 0
        if self._first_model() is module:
            self.moment = Moment(self._model_calls, f"at step {self._model_calls}" if self._model_calls else "")
            self._model_calls += 1

    def start_afresh(self) -> None:
        self.moment, self._steps, self._first_model = Moment(), 0, lambda: None

    def count_step(self) -> None:
        self._steps += 1
        if self.moment.model() is None:
            self.moment = Moment(self._steps, f"at step {self._steps}")

    def look_for_a_trainer(self) -> None:
        if not any(name in sys.modules for name in _FRAMEWORKS):
            return
        frame: FrameType | None = sys._getframe(1)
        outermost = None  # reading a frame's locals keeps them alive, and this one has no tensors
        while frame:
            name = frame.f_code.co_filename
            outermost = frame if name.endswith("trainer.py") and _TRAINER.search(name) else outermost
            frame = frame.f_back
        if moment := outermost and _moment_of(outermost.f_locals.get("self")):
            self.moment = moment
        elif self.moment.model() is not None:
            self.moment = Moment()


def _moment_of(trainer: Any) -> Moment | None:
    state = getattr(trainer, "state", None)
    if (model := getattr(trainer, "lightning_module", None)) is not None:
        stage = getattr(trainer.state.stage, "value", "setup")
        stage = {"train": "training", "validate": "validation"}.get(stage, stage)
        words = f"in {stage}, at global_step {trainer.global_step} of epoch {trainer.current_epoch}"
        return Moment(trainer.global_step, words, weakref.ref(model))
    if state and hasattr(state, "global_step") and isinstance(model := getattr(trainer, "model", None), nn.Module):
        stage = "training" if model.training else "evaluation"
        return Moment(
            state.global_step, f"in {stage}, at Trainer's global_step {state.global_step}", weakref.ref(model)
        )
    return None
