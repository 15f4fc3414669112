"""Races on live memory, with no GPU."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faultlab.instruments.streams.live import Use, View, conflict, note, overlap
from faultlab.instruments.streams.order import StreamOrder

views = st.tuples(
    st.integers(0, 30),
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 12)), max_size=3),
    st.sampled_from([1, 2, 4]),
)


def bytes_of(offset, axes, size):
    places = product(*([n * stride for n in range(length)] for length, stride in axes))
    return {(offset + sum(place)) * size + byte for place in places for byte in range(size)}


def view_of(offset, axes, size):
    return View.of(offset, tuple(length for length, _ in axes), tuple(stride for _, stride in axes), size)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(views, views)
def test_two_views_overlap_exactly_when_they_share_a_byte(one, other):
    assert overlap(view_of(*one), view_of(*other)) == bool(bytes_of(*one) & bytes_of(*other))


def test_the_column_halves_of_a_huge_matrix_are_told_apart():
    left, right, wider = (View.of(start, (10**7, width), (64, 1), 4) for start, width in [(0, 32), (32, 32), (0, 33)])
    assert (overlap(left, right), overlap(wider, right)) == (False, True)


@pytest.mark.parametrize(
    ("first", "second", "wait", "stream", "races"),
    [
        ("write", "read", None, 2, True),
        ("read", "write", None, 2, True),
        ("read", "read", None, 2, False),
        ("write", None, None, 2, False),
        ("write", "write", None, 1, False),
        ("write", "read", "stream", 2, False),
        ("write", "read", "stream", None, True),  # a stream's wait does nothing for the host
        ("write", "read", "host", None, False),
    ],
)
def test_what_conflicts(first, second, wait, stream, races):
    order, touches = StreamOrder(), {}
    note(touches, Use(1, order.epoch[1], first, "op", None, ()), None)
    order.record(event=7, stream=1)
    if wait:
        order.wait(7, 2) if wait == "stream" else order.event_finished(7)
    assert bool(conflict(order, touches, stream, second, None)) == races
