"""Telling a leak from harmless growth: a cache that fills, a rollout that is trained on, or results that are used."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from statistics import median_low

from faultlab.instruments.memory.holders import CYCLE, GRAPH, Holder, find_holders
from faultlab.instruments.memory.ledger import SOON, Ledger
from faultlab.instruments.memory.lines import Block, Line
from faultlab.instruments.memory.room import room
from faultlab.instruments.memory.steps import BACKWARD
from faultlab.instruments.memory.timeline import Timeline

RISES = 6  # steps in which a line must have kept more than ever before
ENOUGH = 4 << 20  # bytes that one holder must have gained
SMALL = 64 << 10  # a container that gains less than this at a time holds small results
PLENTY = 256 << 20  # a graph that has gained this across backward passes is not waited for


@dataclass
class Streak:
    """A line's kept bytes, since it last lost half of what it had gained."""

    start: int = 0
    ceiling: int = 0  # the most that it kept before this streak
    reads_before: int = 0
    late_reads_before: int = 0
    freed_before: int = 0
    gained: int = 0
    first: int = 0  # of that, in the first rise, which may take in some set-up
    rises: int = 0
    trained: int = 0  # rises in a step that had a backward pass
    steps: int = 0  # of its own loop, up to the last rise
    quiet: int = 0  # and since then
    longest_quiet: int = 0
    marks: list[tuple[int, int]] = field(default_factory=list)  # `steps` and `gained`, at ever wider intervals
    loop: set[Hashable] = field(default_factory=set)  # the places that the steps in which it rose have in common
    holder: Holder | None = None
    left_by_a_step: int = 0  # bytes, when the holder was looked for

    @property
    def is_level(self) -> bool:
        """Whether the growth has stopped, or nearly so: a cache may take its last few entries long after the rest."""
        if self.quiet > 2 * self.longest_quiet + 2:
            return True
        before = bisect(self.marks, (self.steps + self.quiet) // 2, key=itemgetter(0))
        halfway = self.marks[before - 1][1] if before else self.first
        return self.rises >= RISES and 5 * (self.gained - halfway) < self.gained - self.first

    @property
    def is_new(self) -> bool:
        """Whether it is well above every earlier streak.

        A list that each epoch empties only returns to the same size.
        """
        return self.start + self.gained > 1.5 * self.ceiling


@dataclass(frozen=True)
class Growth:
    holder: Holder
    rates: dict[Line, int]  # bytes a step
    gained: int
    steps: int
    rises: int

    @property
    def is_slow(self) -> bool:
        return self.gained < SMALL * self.rises

    @property
    def device(self) -> int:
        return next(iter(self.rates)).device


Group = dict[Line, Streak]  # the lines of one device whose tensors have one holder


class Judge:
    def __init__(self, ledger: Ledger, leak: Callable[[Growth], None], *, enough: int = ENOUGH) -> None:
        ledger.start_afresh()
        self.timeline = Timeline()
        self.rising: Group = {}  # the streaks that have risen twice and are not level
        self._ledger, self._leak, self._enough = ledger, leak, enough
        self._streaks: defaultdict[Line, Streak] = defaultdict(Streak)
        self._told: set[Line] = set()
        self._searched_at: dict[Line, int] = {}  # how many bytes the collector had freed
        self._measured_at: Counter[int] = Counter()  # by device, the gain when the room was last asked for

    def step(self, places: set[Hashable], *, is_a_models: bool) -> None:
        """End a step, and report what cannot wait. Before any model has run, a steep rise is taken for loading one."""
        changed = self._ledger.next_step() - self._told
        self.timeline.sample(self._ledger.step, self._ledger.lines.all.values())
        fallen = {line for line in changed if 2 * (line.kept - (one := self._streaks[line]).start) < one.gained}
        if fallen:
            self._let_go(fallen)
        for line in changed | self.rising.keys():
            self._follow(line, places)
        self._search([line for line in changed if self._is_suspect(line)])
        for holder, group in self._groups():
            if holder.kind == CYCLE or self._outlives_training(holder, group) or (is_a_models and self._is_dire(group)):
                self._tell(holder, group)

    def conclude(self) -> list[Growth]:
        """At the end, report the leaks that were still growing. Returns the growth that seems to be intended."""
        self._ledger.catch_up()
        used = []
        for holder, group in self._groups():
            growth = self._growth(holder, group)
            if holder.kind == GRAPH:
                is_leak = self._is_trained(group) or not self._is_used(group)
            elif growth.is_slow or holder.holds_arrays:
                is_leak = False
            else:
                is_leak = not holder.holds_numbers and (holder.holds_slices or not self._is_used(group))
            if is_leak:
                self._tell(holder, group)
            else:
                used.append(growth)
        return used

    def everything(self, device: int) -> list[Growth]:
        """Once memory has run out: all that was growing there, used or not, and however briefly."""
        self._ledger.catch_up()
        lines = [line for line in list(self._ledger.lines.all.values()) if line.device == device and line.live]
        group = {line: self._streaks[line] for line in lines if self._streaks[line].rises >= 3}
        group = {line: streak for line, streak in group.items() if not streak.is_level}
        blocks = {line: line.kept_blocks() for line, streak in group.items() if not streak.holder}
        for line in lines:  # one tensor that is replaced by a larger one in each step
            if line not in group and (swelling := self.timeline.swelling(line)):
                group[line] = Streak(gained=line.live, first=line.live - swelling[0], steps=swelling[1] + 1)
                blocks[line] = list(line.blocks.values())[:1]
        for line, holder in self._find(blocks).items() if blocks else ():
            group[line].holder, group[line].left_by_a_step = holder, self._streaks[line].left_by_a_step
        found = [self._growth(holder, lines) for holder, lines in _by_holder(group) if not holder.is_meant]
        return sorted(found, key=lambda growth: -growth.gained)

    def _follow(self, line: Line, places: set[Hashable]) -> None:
        streak = self._streaks[line]
        if line.kept > streak.start + streak.gained:
            streak.gained, streak.loop = line.kept - streak.start, streak.loop & places or streak.loop or places
            streak.first = streak.first or streak.gained
            streak.rises += 1
            streak.trained += BACKWARD in places
            streak.steps += streak.quiet + 1
            if not streak.marks or streak.steps > 1.05 * streak.marks[-1][0]:
                streak.marks.append((streak.steps, streak.gained))
            streak.longest_quiet, streak.quiet = max(streak.longest_quiet, streak.quiet), 0
            if streak.rises > 1:
                self.rising[line] = streak
        elif line in self.rising and places & streak.loop:
            streak.quiet += 1
            if streak.is_level and streak.quiet > 10_000:  # any sooner, it may be a rise that comes once an epoch
                del self.rising[line]

    def _let_go(self, fallen: set[Line]) -> None:
        """Start new streaks for lines that have fallen. A graph that was dropped with no backward pass is reported."""
        for holder, group in self._groups():
            if holder.kind == GRAPH and fallen & group.keys() and not self._is_used(group):
                self._tell(holder, group)
        for line in fallen - self._told:
            old = self._streaks[line]
            ceiling = max(old.ceiling, old.start + old.gained)
            self._streaks[line] = Streak(line.kept, ceiling, line.reads, line.late_reads, line.freed_in_backward)
            self.rising.pop(line, None)

    def _is_suspect(self, line: Line) -> bool:
        streak = self._streaks[line]
        if line in self._told or not line.kept:
            return False
        if len(line.collected_steps) >= RISES and line.collected > 4 * self._searched_at.get(line, 0):
            return True
        return streak.holder is None and streak.rises >= RISES and streak.is_new

    def _search(self, suspects: list[Line]) -> None:
        if sum(self._streaks[line].gained + line.collected for line in suspects) < self._enough:
            return
        suspects += [line for line, streak in self.rising.items() if not (streak.holder or streak.is_level)]
        for line, holder in self._find({line: line.kept_blocks() for line in suspects}).items():
            self._searched_at[line] = line.collected
            streak = self.rising[line] = self._streaks[line]
            if holder.kind == CYCLE or streak.rises >= RISES:
                streak.holder = holder

    def _find(self, wanted: dict[Line, list[Block]]) -> dict[Line, Holder]:
        for line, blocks in wanted.items():
            by_step: Counter[int] = Counter()
            for block in blocks:
                by_step[block.born] += block.size
            self._streaks[line].left_by_a_step = median_low(by_step.values() or [0])
        return find_holders(wanted)

    def _groups(self) -> Iterable[tuple[Holder, Group]]:
        """The holders that are large, still growing and not known to be intended, each with its lines."""
        held = {
            line: streak
            for line, streak in self.rising.items()
            if streak.holder and not streak.holder.is_meant and not streak.is_level
        }
        for holder, group in _by_holder({line: streak for line, streak in held.items() if _counts(streak)}):
            if sum(streak.gained + line.collected for line, streak in group.items()) >= self._enough:
                yield holder, group

    def _is_used(self, group: Group) -> bool:
        reads = sum(
            line.late_reads - streak.late_reads_before if streak.rises > 4 * SOON else line.reads - streak.reads_before
            for line, streak in group.items()
        )
        freed = sum(line.freed_in_backward - streak.freed_before for line, streak in group.items())
        return 20 * reads >= sum(streak.rises for streak in group.values()) or 4 * freed >= _gained(group)

    def _is_trained(self, group: Group) -> bool:
        return any(2 * streak.trained > streak.rises for streak in group.values())

    def _outlives_training(self, holder: Holder, group: Group) -> bool:
        return (
            holder.kind == GRAPH and _gained(group) >= PLENTY and self._is_trained(group) and not self._is_used(group)
        )

    def _is_dire(self, group: Group) -> bool:
        """Whether it has taken three quarters of the memory that was free."""
        gained, device = _gained(group), next(iter(group)).device
        if gained < 1.05 * self._measured_at[device]:
            return False
        self._measured_at[device] = gained
        left = room(device)
        return left is not None and gained >= 3 * left

    def _tell(self, holder: Holder, group: Group) -> None:
        self._told.update(group)
        for line in group:
            self.rising.pop(line, None)
        self._leak(self._growth(holder, group))

    def _growth(self, holder: Holder, group: Group) -> Growth:
        rates = {line: (streak.gained - streak.first) // max(streak.steps - 1, 1) for line, streak in group.items()}
        if holder.kind == CYCLE:  # the collector takes some now and then
            rates = {line: streak.left_by_a_step for line, streak in group.items()}
        steps, rises = max(one.steps for one in group.values()), max(one.rises for one in group.values())
        return Growth(holder, dict(sorted(rates.items(), key=lambda pair: -pair[1])), _gained(group), steps, rises)


def _counts(streak: Streak) -> bool:
    return streak.is_new or (streak.holder is not None and streak.holder.kind == CYCLE)


def _gained(group: Group) -> int:
    return sum(streak.gained for streak in group.values())


def _by_holder(lines: Group) -> list[tuple[Holder, Group]]:
    """Group lines by holder. A list that holds some tensors itself and others through graphs counts as a graph."""
    groups: defaultdict[Hashable, Group] = defaultdict(dict)
    holders: dict[Hashable, Holder] = {}
    for line, streak in lines.items():
        if holder := streak.holder:
            key = line.device, holder.name, holder.function
            groups[key][line] = streak
            if key not in holders or holder.kind == GRAPH:
                holders[key] = holder
    return [(holders[key], group) for key, group in groups.items()]
