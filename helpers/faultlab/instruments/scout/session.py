"""Watching for the first launch, autotuning and capture, and for an `empty` tensor that is not simply overwritten."""

import weakref
from collections.abc import Callable
from typing import Any

from faultlab.hooks import autotuning, graphs, host_reads, inductor_buffers, launches, operations
from faultlab.hooks.kernels import Kernel, Launch, Start
from faultlab.hooks.operations import Call, Effect, Operator
from faultlab.instruments.kernels.operators import Roles, capacity, is_collective, is_custom, is_whole, plain
from faultlab.instruments.kernels.promises import broken, promises_of
from faultlab.instruments.scout import CAPTURED, DECLARATION, INDUCTOR, MISUSED, OPEN, TRITON, TUNED
from faultlab.instruments.session import Session


class Scout(Session):
    declaration = DECLARATION

    def start(self) -> None:
        self._fresh: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # storages, by id
        self.keep(
            operations.listen(self._bind),
            launches.listen(self._bind_kernel),
            host_reads.listen(lambda tensor: self.safely(self._read, tensor)),
            inductor_buffers.on_allocation(lambda buffer: self._note(INDUCTOR)),
            autotuning.listen(autotuning.Listener(self._tuned, lambda is_tritons, run: run(), lambda why: None)),
            graphs.listen(graphs.Listener(ended=lambda graph: self._note(CAPTURED))),
        )

    def self_test(self) -> None:
        """It finds no faults, so it has none to plant."""

    def fail(self, why: str | Exception) -> None:
        """On a failure, ask for the second run, as nothing can be ruled out."""
        self._note(OPEN)

    def _note(self, what: str) -> None:
        if what not in self.counts:
            self.counts[what] = 1
            self.on_news()

    def _tuned(self, call: autotuning.TunedCall, run: Callable[[], Any]) -> Any:
        self._note(TUNED)
        return run()

    def _bind_kernel(self, kernel: Kernel, start: Start) -> Start:
        self._note(TRITON)
        promises = None if kernel.site.wrapper else self.safely(promises_of, kernel, ())

        def launch_it(launch: Launch) -> Any:
            if self.safely(any, broken(promises or (), launch.arguments)):
                self._note(MISUSED)
            return start(launch)

        return launch_it if promises else start

    def _bind(self, operator: Operator, call: Call) -> Call:
        resizes = "resize" in operator.name

        def allocates(args: Any, kwargs: Any) -> Any:
            before = capacity(args[0]) if resizes else 0
            result = call(args, kwargs)
            if OPEN not in self.counts and capacity(result) > before:
                self.safely(self._allocated, result)
            return result

        def computes(args: Any, kwargs: Any) -> Any:
            if self._fresh:
                self.safely(self._used, roles, args, kwargs)
            return call(args, kwargs)

        def collective(args: Any, kwargs: Any) -> Any:
            self.safely(list, map(self._take, plain(args) if self._fresh else ()))
            return call(args, kwargs)

        if is_collective(operator):
            return collective
        if operator.effect is Effect.ALLOCATES:
            return allocates
        if is_custom(operator) and operator.has_tensors:  # what it allocates is not heard here
            self._note(OPEN)
        roles = Roles(operator)
        return computes if operator.effect is Effect.COMPUTES else call

    def _allocated(self, result: Any) -> None:
        for tensor in plain(result):
            self._fresh[id(tensor.untyped_storage())] = tensor.untyped_storage()

    def _read(self, tensor: Any) -> None:
        if self._fresh and operations.is_listening() and any(map(self._take, plain(tensor))):
            self._note(OPEN)

    def _used(self, roles: Roles, args: Any, kwargs: Any) -> None:
        read, written = roles.split(args, kwargs)
        if any(map(self._take, read)) or any(
            self._take(one) and not (roles.overwrites and is_whole(one)) for one in written
        ):
            self._note(OPEN)
            self._fresh.clear()

    def _take(self, tensor: Any) -> bool:
        return self._fresh.pop(id(tensor.untyped_storage()), None) is not None
