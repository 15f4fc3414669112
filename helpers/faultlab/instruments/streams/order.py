"""Which GPU work is certain to finish before which: vector clocks over streams, events and the host.

A stream's work is cut into epochs, and a new one starts whenever something observes the stream. A clock maps each
stream to the last of its epochs that is known to be over.
"""

from collections import defaultdict

Clock = dict[int, int]


class StreamOrder:
    def __init__(self) -> None:
        self.epoch: defaultdict[int, int] = defaultdict(lambda: 1)  # that of work queued now, by stream
        self.waits = 0  # rises whenever `known` may have
        self._awaited: defaultdict[int, Clock] = defaultdict(dict)  # by stream
        self._events: dict[int, Clock] = {}
        self._finished: Clock = {}  # what the host has waited for, and so all later work follows

    def record(self, event: int, stream: int) -> None:
        self._events[event] = self._observe(stream)

    def wait(self, event: int, stream: int) -> None:
        self._merge(self._awaited[stream], self._events.get(event, {}))

    def event_finished(self, event: int) -> None:
        self._merge(self._finished, self._events.get(event, {}))

    def stream_finished(self, stream: int) -> None:
        self._merge(self._finished, self._observe(stream))

    def known(self, stream: int, to: int | None) -> int:
        """The last epoch of `stream` that is over before new work on `to` starts. None stands for any stream."""
        if stream == to:
            return self.epoch[stream]
        awaited = 0 if to is None else self._awaited[to].get(stream, 0)
        return max(awaited, self._finished.get(stream, 0))

    def _observe(self, stream: int) -> Clock:
        clock = {**self._awaited[stream], stream: self.epoch[stream]}
        self.epoch[stream] += 1
        return clock

    def _merge(self, into: Clock, other: Clock) -> None:
        self.waits += 1
        for stream, epoch in other.items():
            if epoch > into.get(stream, 0):
                into[stream] = epoch
