"""The happens-before reasoning, with no torch: by example, and against a search of the whole graph of operations."""

from hypothesis import given, settings
from hypothesis import strategies as st

from faultlab.instruments.streams.ledger import Ledger

MAIN, SIDE, THIRD, EVENT = 0, 1, 2, 99


def tensor(ledger, address=0, size=100, home=MAIN):
    block = ledger.allocate(address, home)
    block.size = size
    return block


def wait(ledger, stream, other):
    ledger.order.record(EVENT, other)
    ledger.order.wait(EVENT, stream)


def written_on_the_side():
    ledger = Ledger()
    donor = tensor(ledger)
    ledger.use(donor, SIDE, "write", "fill")
    return ledger, donor


def reuse(ledger, address=0, size=100, stream=MAIN):
    return ledger.use(tensor(ledger, address, size), stream, "write", "reuse")


def test_the_write_is_reported_rather_than_a_later_read():
    ledger, donor = written_on_the_side()
    ledger.use(donor, SIDE, "read", "sum")
    ledger.free(donor)
    (race,) = reuse(ledger)
    assert (race.old, race.late.operation, race.first.operation) == (donor, "fill", "reuse")


def test_blocks_split_and_merge_so_any_overlap_counts():
    ledger = Ledger()
    donor = tensor(ledger, 100)
    ledger.use(donor, SIDE, "write")
    ledger.free(donor)
    overlaps = [bool(reuse(ledger, *place)) for place in [(0, 100), (0, 101), (199, 1), (200, 1), (0, 999)]]
    assert overlaps == [False, True, True, False, True]


def test_a_wait_after_the_free_is_in_time():
    ledger, donor = written_on_the_side()
    ledger.free(donor)
    wait(ledger, MAIN, SIDE)
    assert not reuse(ledger)


def test_record_stream_covers_that_stream_and_what_it_waited_for():
    for recorded, safe in [(SIDE, True), (THIRD, True), (3, False), (MAIN, False)]:
        ledger, donor = written_on_the_side()
        wait(ledger, THIRD, SIDE)
        donor.recorded = (recorded,)
        ledger.free(donor)
        assert bool(reuse(ledger)) != safe


def test_one_late_use_is_blamed_once():
    ledger, donor = written_on_the_side()
    ledger.free(donor)
    ledger.blame(reuse(ledger)[0])
    assert not reuse(ledger)


def test_a_new_owner_on_another_stream_races_with_homes_last_use():
    ledger = Ledger()
    old = tensor(ledger)
    ledger.use(old, MAIN, "write", "ones")
    ledger.use(old, MAIN, "read", "mul")
    ledger.free(old)
    assert [race.late.operation for race in reuse(ledger, stream=SIDE)] == ["mul"]
    wait(ledger, SIDE, MAIN)
    assert not reuse(ledger, stream=SIDE)


def test_blocks_held_back_or_released_are_safe():
    for settle in (Ledger.held_back, lambda ledger, _: ledger.memory_released()):
        ledger, donor = written_on_the_side()
        ledger.free(donor)
        settle(ledger, donor)
        assert not reuse(ledger)


def test_a_long_correct_run_leaves_little_behind():
    ledger = Ledger()
    for number in range(20_000):
        block = tensor(ledger, 100 * number)
        wait(ledger, SIDE, MAIN)
        ledger.use(block, SIDE, "write")
        ledger.free(block)
        wait(ledger, MAIN, SIDE)
    assert len(ledger.at_risk) < 100 and len(ledger._freed[MAIN]) < 5000


ACTIONS = ["read", "write", "write", "record", "wait", "sync stream", "sync event", "reuse"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 2), st.integers(0, 1)), min_size=8, max_size=40))
def test_the_clocks_agree_with_the_graph(program):
    ledger = Ledger()
    block = tensor(ledger)
    before = {stream: set() for stream in range(3)}  # every access that is over before a stream's next one
    events, finished, earlier, own, checked = {}, set(), [], [], set()
    for number, (action, stream, event) in enumerate(program):
        if action == "record":
            ledger.order.record(event, stream)
            events[event] = set(before[stream])
        elif action == "wait":
            ledger.order.wait(event, stream)
            before[stream] |= events.get(event, set())
        elif action == "sync stream":
            ledger.order.stream_finished(stream)
            finished |= before[stream]
        elif action == "sync event":
            ledger.order.event_finished(event)
            finished |= events.get(event, set())
        elif action == "reuse":
            ledger.free(block)
            block, earlier, own, checked = tensor(ledger), earlier + own, [], set()
        else:
            unordered = {
                other for other, kind in earlier if other not in before[stream] | finished and "write" in (kind, action)
            }
            races = ledger.use(block, stream, action, number)
            assert {race.late.operation for race in races} <= unordered
            assert races or not unordered or (stream, action) in checked
            checked.add((stream, action))
            before[stream].add(number)
            own.append((number, action))
