"""The allocator's blocks and who touched them, and the rule that says when a reuse is a race.

The allocator gives a freed block out again at once, on the stream it was allocated on (its home). That is safe only
if every use by the old owner is ordered before the new owner's uses. Nothing here knows about torch.
"""

from collections import OrderedDict, defaultdict
from itertools import count
from typing import Any, NamedTuple

from faultlab.instruments.streams.block import Block
from faultlab.instruments.streams.live import Use
from faultlab.instruments.streams.order import StreamOrder

REMEMBERED_FREES = 4096  # for each stream


class Race(NamedTuple):
    old: Block
    late: Use
    new: Block
    first: Use


class Ledger:
    def __init__(self) -> None:
        self.order = StreamOrder()
        self.serials = count(1)
        self.at_risk: list[Block] = []  # freed with a use that home does not wait for
        self._prune_at = 64
        self._threats: dict[int, tuple[int, list[Block]]] = {}  # by home, those still unawaited after so many waits
        self._freed: defaultdict[int, OrderedDict[Any, Block]] = defaultdict(OrderedDict)  # by home, oldest first

    def allocate(self, address: int, home: int, stack: Any = (), device: int = -1) -> Block:
        return Block(address, home, stack, next(self.serials), self.order.epoch[home], device)

    def is_threatened(self, block: Block) -> bool:
        """Whether an earlier owner's use could collide with a new block's uses on its own home."""
        if (home := block.home) is None:
            return False
        waits, threats = self._threats.get(home) or (-1, self.at_risk)
        if waits != self.order.waits:
            earlier, threats = list(threats), []
            self._threats[home] = self.order.waits, threats  # first, as the collector may free a block at any moment
            threats += [old for old in earlier if old.home in (home, None) and self.pending(old, home)]
        start, end = block.address, block.address + block.size
        return bool(threats) and any(old.address < end and start < old.address + old.size for old in threats)

    def is_safe(self, block: Block, stream: int) -> bool:
        """Whether every other stream's use of a block, and every earlier owner's, is over before work on `stream`."""
        return not self.pending(block, stream) and not self.races(block, Use(stream, 0, "write", None, None, ()))

    def use(
        self,
        block: Block,
        stream: int,
        access: str | None,
        operation: str | None = None,
        argument: str | None = None,
        stack: Any = (),
    ) -> list[Race]:
        """Note a read or write. Only the first of its kind on a stream can race: the rest queue behind it."""
        use = Use(stream, self.order.epoch[stream], access, operation, argument, stack)
        uses = block.uses
        first = uses.pop((stream, access), None) is None
        uses[stream, access] = use
        if stream != block.home:
            block.strayed = True
        return self.races(block, use) if first and (block.strayed or self.at_risk) else []

    def races(self, block: Block, use: Use) -> list[Race]:
        """The earlier owners of this block that `use` could collide with."""
        if block.home is None or (use.stream == block.home and not (self.at_risk and len(self.order.epoch) > 1)):
            return []
        suspects = dict.fromkeys(self.at_risk)
        if use.stream != block.home and (known := self.order.known(block.home, use.stream)) < block.born:
            for old in reversed(list(self._freed[block.home].values())):
                if old.died <= known:
                    break
                suspects[old] = None
        races = []
        start, end = block.address, block.address + block.size
        for old in suspects:
            if old.address < end and start < old.address + old.size and old.freed_serial < block.serial:
                late = [one for one in self.pending(old, use.stream) if (one.access, use.access) != ("read", "read")]
                if late and not old.blamed:
                    races.append(Race(old, _most_telling(late, block.home), block, use))
        return races

    def blame(self, race: Race) -> None:
        """Take a race as reported, so that the block's further owners do not report the same use again."""
        race.old.blamed = True
        self._prune()

    def pending(self, block: Block, stream: int | None) -> list[Use]:
        """The uses of a block that could still be running when new work on `stream` starts."""
        known = self.order.known
        return [use for use in block.uses.values() if use.stream != stream and use.epoch > known(use.stream, stream)]

    def free(self, block: Block, stack: Any = ()) -> None:
        # The allocator holds the block until each recorded stream has caught up with this moment. It ignores home.
        for stream in block.recorded:
            if stream != block.home:
                pending = self.pending(block, stream)
                block.uses.clear()
                block.uses.update({(use.stream, use.access): use for use in pending})
        block.freed, block.freed_serial = stack, next(self.serials)
        if block.home is not None:
            block.died = self.order.epoch[block.home]
            freed = self._freed[block.home]
            # A write on home follows the uses of every such owner of the same bytes, so only the last need be kept.
            key = (block.address, block.size) if block.written and not block.strayed else block
            freed[key] = block
            freed.move_to_end(key)
            if len(freed) > REMEMBERED_FREES:
                freed.popitem(last=False)
        if block.strayed and self.pending(block, block.home):
            self.at_risk.append(block)
            for home, (_, threats) in list(self._threats.items()):
                if block.home in (home, None) and self.pending(block, home):
                    threats.append(block)
            if len(self.at_risk) > self._prune_at:
                self._prune()

    def held_back(self, block: Block) -> None:
        """The allocator is keeping this freed block until its streams finish, on the word of code we cannot see."""
        block.uses.clear()

    def memory_released(self) -> None:
        """Memory went back to the driver through cudaFree, which waits for the GPU first."""
        self.at_risk = []
        self._threats.clear()
        self._freed.clear()

    def memory_unmapped(self) -> None:
        """Pages of an expandable segment went back. The allocator waits for their home first, and no other stream."""
        self._freed.clear()
        self._prune()

    def _prune(self) -> None:
        self.at_risk = [old for old in list(self.at_risk) if not old.blamed and self.pending(old, old.home)]
        self._threats.clear()
        self._prune_at = 2 * len(self.at_risk) + 64


def _most_telling(late: list[Use], home: int) -> Use:
    """Another stream's write, which corrupts the new owner; else another stream's read; else home's last use."""
    return max(reversed(late), key=lambda use: (use.stream != home, use.stream != home and use.access == "write"))
