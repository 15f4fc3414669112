"""Switching the caching allocator as graphs come and go. It touches no tensor."""

import threading
from functools import partial

from faultlab.hooks import allocator, graphs
from faultlab.instruments.session import Session
from faultlab.instruments.uncached import DECLARATION


class Uncached(Session):
    declaration = DECLARATION

    def start(self) -> None:
        self._users, self._lock = 0, threading.Lock()
        self.keep(graphs.on_pool_use(partial(self.safely, self._change), self.fail))
        allocator.once_started(partial(self.safely, self._change, 0))

    def self_test(self) -> None:
        """It finds no faults, so it has none to plant."""

    def _change(self, by: int) -> None:
        with self._lock:
            self._users += by
            allocator.set_caching(self._users > 0)
