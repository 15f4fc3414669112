"""The graph checker's session.

Operations and Triton launches say which tensors they use. For other kernels, the addresses are read out of the graph.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from faultlab.evidence.report import Unchecked
from faultlab.hooks import graph_nodes, graphs, launches, operations
from faultlab.hooks.allocator import current_device, current_stream
from faultlab.hooks.extents import tensor_of
from faultlab.hooks.frames import Stack, Stacks
from faultlab.hooks.kernels import Kernel, Launch, Start
from faultlab.hooks.operations import Call, Effect, Operand, Operator
from faultlab.hooks.tensors import PLAIN, tensors_in
from faultlab.hooks.training import graph_task
from faultlab.instruments.graphs import DECLARATION, describe, self_test
from faultlab.instruments.graphs.captured import Captured, Held, Output, is_dense_on_gpu
from faultlab.instruments.session import Session
from faultlab.instruments.sites import marked_line

MANY_KEPT = 3  # references to an output, each added between two replays; a loop's own variable is one
_COMPARING = (
    "cat",
    "stack",
    "sub",
    "eq",
    "equal",
    "ne",
    "isclose",
    "allclose",
    "dist",
    "mse_loss",
)  # pointless on one value
_RESIZES = ("aten::resize_", "aten::resize_as_")
_INDUCTORS = Unchecked("graphs that torch.compile captures", "it checks their inputs and outputs itself")
_EARLIER = Unchecked("a CUDA graph's replay", "its capture was not seen")


@dataclass
class _Capture:
    captured: Captured
    graph: int  # the driver's
    thread: int
    began: Stack
    nodes: int = 0  # those before this are accounted for


class Graphs(Session):
    declaration = DECLARATION

    def start(self) -> None:
        self._stacks = Stacks()
        self._capture: _Capture | None = None
        self._graphs: weakref.WeakKeyDictionary[Any, Captured | None] = weakref.WeakKeyDictionary()
        self._outputs: weakref.WeakValueDictionary[int, Output] = weakref.WeakValueDictionary()  # those that are kept
        self._freed: weakref.WeakSet[Held] = weakref.WeakSet()  # whose next owners are still of interest
        self._attentive = False  # whether any operation could matter
        self._paused = False
        events = (self._began, self._ending, self._ended, self._replaying)
        began, ending, ended, replaying = (partial(self._unless_paused, hook) for hook in events)
        self.keep(graphs.listen(graphs.Listener(began, ending, ended, replaying, self.fail)))
        self.keep(operations.listen(self._bind_operator), launches.listen(self._bind_kernel))

    def self_test(self) -> str | None:
        self._paused, trial = True, Graphs()
        trial.tested = True
        trial.open()
        try:
            trial._replaying(self_test.stale_graph())
        finally:
            self._paused = False
            trial.abandon()
        lines = [finding.frames[0].line for finding in trial.findings.values()]
        return None if lines == [marked_line(self_test.stale_graph, "freed")] else "missed a planted stale graph"

    def _unless_paused(self, hook: Callable[[Any], None], graph: Any) -> None:
        if not self._paused:
            self.safely(hook, graph)

    def _began(self, graph: Any) -> None:
        self._graphs[graph] = None
        if graphs.is_inductors():
            self.leave_out(_INDUCTORS)
        elif handle := graph_nodes.graph_of(current_stream(current_device())):
            self._capture = _Capture(Captured(self._on_free), handle, threading.get_ident(), self._stacks.here())
            self._attentive = True

    def _ending(self, graph: Any) -> None:
        if capture := self._capture:
            self._capture = None
            if graph_nodes.graph_of(current_stream(current_device())):  # else an error has spoiled it
                self._read_nodes(capture, capture.began)
                self._graphs[graph] = capture.captured

    def _ended(self, graph: Any) -> None:
        if captured := self._graphs.get(graph):
            captured.seal()
            self.counts["captures"] += 1
            self.begin_work()

    def _replaying(self, graph: Any) -> None:
        if graph not in self._graphs:
            self.leave_out(_EARLIER)
        elif captured := self._graphs[graph]:
            self.counts["replays"] += 1
            stack = self._stacks.here()
            for held in captured.stale():
                self._report_stale(held, stack)
                if held.new_owner or not held.freed:  # there is no more to learn of it
                    self._freed.discard(held)
                    del captured.held[held.address]
            captured.count_holders(stack)
            for address, output in captured.outputs.items():
                if output.kept:
                    self._outputs[address] = output
            self._attentive = bool(self._capture or self._outputs or self._freed)

    def _report_stale(self, held: Held, replay: Stack) -> None:
        """Report a storage at its first stale replay, and update the finding once its block has a new owner."""
        if held.reported and not held.new_owner:
            return
        finding = describe.stale(held, replay)
        key = finding.file, finding.line
        if not held.reported:
            held.reported = True
            self.found(finding, key)
        earlier = self.findings[key]
        if held.new_owner and all(site.role != "new owner" for site in earlier.related):
            self.findings[key] = replace(finding, count=earlier.count, rank=earlier.rank, test=earlier.test)
            self.on_news()

    def _on_resize(self, tensor: Any, old_address: int) -> None:
        if _address(tensor) != old_address:
            for captured in filter(None, list(self._graphs.values())):
                if held := captured.held.get(old_address):
                    self._on_free(held, None)

    def _on_free(self, held: Held, _: object) -> None:
        if self.active and not held.freed:
            held.freed = self._stacks.here()
            if held.shared:
                self._freed.add(held)
                self._attentive = True

    def _bind_operator(self, operator: Operator, call: Call) -> Call:
        def noted(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not self._attentive:
                return call(args, kwargs)
            operands = operator.operands(args, kwargs)
            nodes = self.safely(self._before, operator, operands)
            result = call(args, kwargs)
            self.safely(self._after, operator, operands, result, nodes)
            return result

        def resized(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            old_address = self.safely(_address, args[0]) if self._graphs else None
            result = noted(args, kwargs)
            if old_address:
                self.safely(self._on_resize, args[0], old_address)
            return result

        if operator.name in _RESIZES:
            return resized
        return noted if operator.effect in (Effect.COMPUTES, Effect.ALLOCATES) else call

    def _bind_kernel(self, kernel: Kernel, start: Start) -> Start:
        def noted(launch: Launch) -> Any:
            if not (capture := self._capture):
                return start(launch)
            self.safely(self._read_nodes, capture, capture.began)
            result = start(launch)
            operands = [(tensor_of(one) if type(one) is not tuple else one, None, None) for one in launch.arguments]
            self.safely(self._captured, capture, kernel.name, operands, launch.stream)
            return result

        return start if kernel.interpreted else noted

    def _before(self, operator: Operator, operands: list[Operand]) -> int | None:
        """During a capture, returns how many nodes the graph has."""
        if capture := self._capture:
            self._read_nodes(capture, capture.began)
            return capture.nodes
        if self._outputs and operator.effect is Effect.COMPUTES:
            read = [tensor for tensor, access in _on_gpu(operands) if access == "read"]
            times = Counter((tensor.untyped_storage().data_ptr(), tensor.data_ptr()) for tensor in read)
            for (address, _), count in times.items():
                output = self._outputs.get(address)
                twice = count > 1 and operator.name.removeprefix("aten::") in _COMPARING
                if output and output.tensor() is not None and output.kept >= (1 if twice else MANY_KEPT):
                    self.found(describe.overwritten(output, operator.name, self._stacks.here()), output)
        return None

    def _after(self, operator: Operator, operands: list[Operand], result: Any, nodes: int | None) -> None:
        given = {tensor.untyped_storage().data_ptr() for tensor, _ in _on_gpu(operands)}
        made = {tensor.untyped_storage().data_ptr(): tensor for tensor, _ in _on_gpu([(result, None, None)])}
        made = {address: tensor for address, tensor in made.items() if address not in given}
        for held in list(self._freed):
            for address, tensor in made.items():
                storage = tensor.untyped_storage()
                if address < held.address + held.size and held.address < address + storage.nbytes():
                    held.given_to(storage, self._stacks.here())
        if not (capture := self._capture) or not (given or made):
            return
        stack = self._stacks.here()
        capture.captured.outputs |= {address: Output(weakref.ref(tensor), stack) for address, tensor in made.items()}
        if operator.effect is not Effect.COMPUTES:
            return
        stream = current_stream(current_device())
        if not operator.name.startswith("aten::") and graph_nodes.graph_of(stream) == capture.graph:
            writes = made or any(access == "write" for _, access in _on_gpu(operands))
            self._read_nodes(capture, stack)  # it may use tensors that it was not given
            if writes and capture.nodes == nodes:
                self.found(describe.left_out(operator.name, stack, capture.began))
        self._captured(capture, operator.name, operands, stream)

    def _captured(self, capture: _Capture, name: str, operands: list[Operand], stream: int) -> None:
        stack = self._stacks.here()
        if graph_nodes.graph_of(stream) == capture.graph:
            capture.nodes = graph_nodes.count(capture.graph)
            for tensor, access in _on_gpu(operands):
                capture.captured.use(tensor, name, access, stack)
        elif threading.get_ident() == capture.thread or graph_task() >= 0:  # other threads have work of their own
            self.found(describe.left_out(name, stack, capture.began))

    def _read_nodes(self, capture: _Capture, stack: Stack) -> None:
        """Take the addresses out of the nodes that no operation or Triton launch has accounted for."""
        start, capture.nodes = capture.nodes, graph_nodes.count(capture.graph)
        if capture.nodes > start:
            words = graph_nodes.words(capture.graph, start, capture.nodes)
            capture.captured.unowned += [(kernel, word, stack) for kernel, word in words if word >> 32]


def _address(tensor: Any) -> int | None:
    return tensor.untyped_storage().data_ptr() if type(tensor) in PLAIN and tensor.is_cuda else None


def _on_gpu(operands: list[Operand]) -> list[tuple[Any, str | None]]:
    return [(one, access) for value, access, _ in operands for _, one in tensors_in(value) if is_dense_on_gpu(one)]
