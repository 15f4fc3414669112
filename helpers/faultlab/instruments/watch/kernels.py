"""The watch's Triton kernels. Addresses arrive as integers, which spares the launcher a driver call for each.

DIMS is 0 for a dense run that is 16-byte aligned at both ends, else the number of strided dimensions. Those are
listed innermost first. Words of a slot are numbered as in `slots`.
"""

# mypy: allow-untyped-defs
# Triton reads annotations as part of a kernel's signature.

import triton
import triton.language as tl

from faultlab.instruments.watch import slots

PEAK, BAD, NAN, INF = map(tl.constexpr, (slots.PEAK, slots.BAD, slots.NAN, slots.INF))
MASKED, ODD, END, FIRST = map(tl.constexpr, (slots.MASKED, slots.ODD, slots.END, slots.FIRST))
PIECE, WORDS = map(tl.constexpr, (slots.PIECE, slots.WORDS))
PIECE_MASK = tl.constexpr((1 << slots.PIECE) - 1)
CHUNK = tl.constexpr(512)  # small, so that the rare path does not claim registers from the common one
MAX_DIMS = 5
MAX_TENSORS = tl.constexpr(256)  # in one launch
ROW = tl.constexpr(4)  # words that describe one of them: count, huge, mask and inf


@triton.jit
def _integers(address, WIDTH: tl.constexpr):
    if WIDTH == 8:
        pointer = address.to(tl.int64).to(tl.pointer_type(tl.int8))
    elif WIDTH == 16:
        pointer = address.to(tl.int64).to(tl.pointer_type(tl.int16))
    elif WIDTH == 32:
        pointer = address.to(tl.int64).to(tl.pointer_type(tl.int32))
    else:
        pointer = address.to(tl.int64).to(tl.pointer_type(tl.int64))
    return pointer


@triton.jit
def _load(data, index, count, sizes, strides, WIDTH: tl.constexpr, DIMS: tl.constexpr):
    if DIMS == 0:
        pointers = tl.multiple_of(_integers(data, WIDTH) + index, 16)
    else:
        rest = index
        offset = index * 0
        for axis in tl.static_range(DIMS - 1):
            offset += rest % sizes[axis] * strides[axis]
            rest = rest // sizes[axis]
        pointers = _integers(data, WIDTH) + offset + rest * strides[DIMS - 1]
    return tl.load(pointers, mask=index < count, other=0)


@triton.jit
def _tally(slot, bits, index, count, huge, mask, inf, row, WIDTH: tl.constexpr):
    size = bits & ((1 << (WIDTH - 1)) - 1)
    masked = (bits < 0) & (size > mask) & (size <= inf)
    bad = (size > huge) & ~masked
    tl.atomic_max(slot + PEAK, tl.max(tl.where((size < inf) & ~masked, size, 0)), sem="relaxed")
    tl.atomic_add(slot + MASKED, tl.sum(masked.to(tl.int32)).to(tl.int64), sem="relaxed")
    found = tl.sum(bad.to(tl.int32))
    if found > 0:
        # Arithmetic makes the quiet bit alone, or a positive NaN of all ones, which a cast may cut to 7 bits.
        unit = inf & (0 - inf)
        odd = (size > inf) & (size != inf + (unit >> 1)) & (bits < inf + (unit - (unit >> 7)))
        tl.atomic_add(slot + BAD, found.to(tl.int64), sem="relaxed")
        tl.atomic_add(slot + NAN, tl.sum((size > inf).to(tl.int32)).to(tl.int64), sem="relaxed")
        tl.atomic_add(slot + INF, tl.sum((bad & (size == inf)).to(tl.int32)).to(tl.int64), sem="relaxed")
        tl.atomic_add(slot + ODD, tl.sum(odd.to(tl.int32)).to(tl.int64), sem="relaxed")
        tl.atomic_max(slot + END, tl.max(tl.where(bad, index + 1, 0)), sem="relaxed")
        first = tl.min(tl.where(bad, index, count))
        value = tl.sum(tl.where(index == first, bits, 0))
        for part in tl.static_range(3):
            piece = (value >> (part * PIECE)) & PIECE_MASK
            tl.atomic_max(slot + FIRST + part, ((count - first) << PIECE) | piece, sem="relaxed")
        if row > 0:
            number = index // row
            word = slot + WORDS + (number >> 6)
            flag = tl.full(number.shape, 1, tl.int64) << (number & 63)
            known = tl.load(word, mask=bad, other=0, volatile=True)  # spares most of the atomics
            tl.atomic_or(word, flag, mask=bad & ((known & flag) == 0), sem="relaxed")


@triton.jit
def _scan_block(
    data, slot, start, count, huge, mask, inf, row, sizes, strides,
    WIDTH: tl.constexpr, DIMS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A clean block costs one read, one maximum and one atomic."""
    bits = _load(data, start + tl.arange(0, BLOCK), count, sizes, strides, WIDTH, DIMS)
    peak = tl.max(bits & ((1 << (WIDTH - 1)) - 1)).to(tl.int64)
    words = _integers(slot, 64)
    if peak <= huge:
        tl.atomic_max(words + PEAK, peak, sem="relaxed")
    else:
        for chunk in range(0, BLOCK, CHUNK):
            index = start + chunk + tl.arange(0, CHUNK)
            again = _load(data, index, count, sizes, strides, WIDTH, DIMS).to(tl.int64)
            _tally(words, again, index, count, huge, mask, inf, row, WIDTH)


@triton.jit
def faultlab_scan(
    data, slot, count, huge, mask, inf, row, n0, n1, n2, n3, s0, s1, s2, s3, s4,
    WIDTH: tl.constexpr, DIMS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Fill in a slot."""
    sizes, strides = (n0, n1, n2, n3), (s0, s1, s2, s3, s4)
    # Last block first: the end of a fresh tensor is still in the L2 cache, and its consumer begins at the start.
    start = (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64) * BLOCK
    _scan_block(data, slot, start, count, huge, mask, inf, row, sizes, strides, WIDTH, DIMS, BLOCK)


@triton.jit
def faultlab_scan_many(table, slot, tensors, WIDTH: tl.constexpr, DIMS: tl.constexpr, BLOCK: tl.constexpr):
    """Fill in consecutive slots for dense tensors. The table lists their first programs, rows and addresses."""
    words, numbers, program = _integers(table, 64), tl.arange(0, MAX_TENSORS), tl.program_id(0)
    firsts = tl.load(words + numbers, mask=numbers < tensors, other=program + 1)
    number = tl.sum((firsts <= program).to(tl.int32)) - 1
    row = words + tensors + number * ROW
    start = (program - tl.load(words + number)) * BLOCK
    data = tl.load(words + tensors * (1 + ROW) + number)
    count = tl.load(row) // (128 // WIDTH) * (128 // WIDTH)  # shows the compiler that it is whole vectors
    huge, mask, inf = tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)
    _scan_block(
        data, slot + number * (8 * WORDS), start, count, huge, mask, inf, number * 0, (), (), WIDTH, DIMS, BLOCK
    )


@triton.jit
def faultlab_fetch(source, target, words, BLOCK: tl.constexpr):
    """Bring a table from pinned memory. A copy engine could be busy with the program's own transfers."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(_integers(source, 64) + index, mask=index < words, volatile=True)
    tl.store(_integers(target, 64) + index, values, mask=index < words)


@triton.jit
def faultlab_keep(
    data, slot, count, copy, owner, ticket, programs, n0, n1, n2, n3, s0, s1, s2, s3, s4,
    WIDTH: tl.constexpr, DIMS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """If the scan just before found a bad value, and no earlier tensor has claimed `copy`, copy the tensor there."""
    sizes, strides = (n0, n1, n2, n3), (s0, s1, s2, s3, s4)
    if tl.load(_integers(slot, 64) + BAD) > 0:
        claim = _integers(owner, 64)
        holder = tl.load(claim, volatile=True)
        if (holder == 0) | (holder == ticket):
            tl.store(claim, ticket)
            start = tl.program_id(0).to(tl.int64) * BLOCK
            while start < count:
                index = start + tl.arange(0, BLOCK)
                bits = _load(data, index, count, sizes, strides, WIDTH, DIMS)
                tl.store(_integers(copy, WIDTH) + index, bits, mask=index < count)
                start += programs * BLOCK
