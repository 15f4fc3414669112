"""Enough of a PTX interpreter to run integer kernels, guarded or not, with no GPU.

Threads take turns instruction by instruction, so the epilogue's atomics do race. Global memory is only what was
allocated: touching anything else raises KeyError.
"""

import operator
import re
import struct
from collections import Counter, defaultdict

from faultlab.instruments.guard.ptx import parse

ARITHMETIC = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "xor", "neg", "eq", "ne", "lt", "le", "gt", "ge")
    },
    **{"and": operator.and_, "or": operator.or_, "not": operator.invert, "min": min, "max": max, "abs": abs},
    **{"shl": operator.lshift, "shr": operator.rshift, "mad": lambda a, b, c: a * b + c},
    "bfe": lambda value, start, length: value >> start & (1 << length) - 1,
}


def fit(value, kind):
    bits = 1 if kind == "pred" else int(kind[1:])
    value %= 1 << bits
    return value - (1 << bits) if kind[0] == "s" and value >> bits - 1 else value


def single(value):
    """The bits of the nearest float32."""
    return struct.unpack("I", struct.pack("f", value))[0]


def read(memory, address, size):
    return int.from_bytes(bytes(memory[address + n] for n in range(size)), "little")


def write(memory, address, size, value):
    memory.update(enumerate((value % (1 << 8 * size)).to_bytes(size, "little"), address))


def launch(text, blocks, arguments, memory):
    """Returns how often each instruction ran."""
    (kernel,) = parse(text)
    width = int(re.search(r"\.reqntid (\d+)", text)[1])
    labels = {text[s.start : s.end - 1]: n for n, s in enumerate(kernel.statements) if s.opcode == "label"}
    symbols = {parameter.name: value for parameter, value in zip(kernel.parameters, arguments, strict=True)}
    symbols |= {"global_smem": 0, "faultlab_addresses": 0, "faultlab_choices": 4096, "%globaltimer": 0}
    symbols |= {f"%{name}.{axis}": 0 for name in ("tid", "ctaid") for axis in "yz"}
    executed = Counter()
    for block in reversed(range(blocks)):
        shared = defaultdict(int)
        threads = [Thread(symbols | {"%tid.x": n, "%ctaid.x": block}, memory, shared) for n in range(width)]
        running = [thread.run(kernel.statements, labels, threads) for thread in reversed(threads)]
        waiting = []
        while running:
            states = [(steps, next(steps, "ended")) for steps in running]
            executed.update(state for _, state in states)
            waiting += [steps for steps, state in states if state.startswith("bar")]
            running = [steps for steps, state in states if not state.startswith(("bar", "ended"))]
            if not running:
                running, waiting = waiting, []
    return executed


class Thread:
    def __init__(self, registers, memory, shared):
        self.registers = registers
        self.spaces = {"global": memory, "shared": shared, "local": {}}

    def run(self, statements, labels, threads):
        position = 0
        while True:
            statement = statements[position]
            position += 1
            name = statement.parts[0]
            if name in ("", "label", "membar") or (statement.predicate and not self.value(statement.predicate)):
                continue
            if name == "ret":
                return
            if name == "bra":
                position = labels[statement.operands[0]]
            elif name in ("ld", "st", "atom", "red", "cp"):
                self.access(name, statement.parts, statement.operands)
            elif name == "ldmatrix":
                yield "bar"  # for the other lanes' addresses
                self.load_matrices(threads, *statement.operands)
            elif "f32" in statement.parts:
                self.compute_float(statement.opcode, *statement.operands)
            elif name != "bar":
                self.compute(name, statement.parts, *statement.operands)
            yield statement.opcode

    def value(self, operand):
        if operand.startswith("["):
            return sum(self.value(term.strip()) for term in operand[1:-1].split("+")) % 2**64
        if operand.startswith("!"):
            return not self.value(operand[1:])
        return self.registers[operand] if operand in self.registers else int(re.sub("^0f", "0x", operand), 0)

    def load_matrices(self, threads, results, address):
        warp, lane = divmod(threads.index(self), 32)
        for n, register in enumerate(re.findall(r"[^{}, ]+", results)):
            row = threads[32 * warp + 8 * n + lane // 4].value(address)
            self.registers[register] = read(self.spaces["shared"], row + 4 * (lane % 4), 4)

    def compute_float(self, opcode, result, *operands):
        raw = [self.value(operand) for operand in operands]
        if opcode == "cvt.rn.f32.u64":
            self.registers[result] = single(fit(raw[0], "u64"))
            return
        values = [struct.unpack("f", struct.pack("I", bits))[0] for bits in raw]
        if opcode == "cvt.rzi.u32.f32":
            self.registers[result] = min(int(values[0]), 2**32 - 1)
        elif opcode == "div.approx.f32":  # as much too high as PTX allows
            self.registers[result] = single(values[0] / values[1]) + 2
        else:
            self.registers[result] = single({"mul.f32": operator.mul}[opcode](*values))

    def compute(self, name, parts, result, *operands):
        kind = parts[-1]
        raw = [self.value(operand) for operand in operands]
        values = [fit(value, kind) for value in raw]
        if "wide" in parts:
            kind, values = kind[0] + str(2 * int(kind[1:])), values[:2] + raw[2:]
        if name == "setp":
            kind, value = "pred", ARITHMETIC[parts[1]](*values[:2])
            value = ARITHMETIC[parts[2]](value, raw[2]) if len(raw) == 3 else value
        elif name == "selp":
            value = values[0 if raw[2] else 1]
        elif name in ("mov", "cvt"):
            kind, value = parts[1], values[0]
        else:
            value = ARITHMETIC[name](*values)
        self.registers[result] = fit(value, kind) % 2**64

    def access(self, name, parts, operands):
        if "param" in parts:
            self.registers[operands[0]] = fit(self.value(operands[1]), parts[-1]) % 2**64
        elif name == "cp" and operands[1:]:
            target, source, size, copied = map(self.value, operands)
            write(self.spaces["shared"], target, size, read(self.spaces["global"], source, copied))
        elif name != "cp":
            space = next(self.spaces[part] for part in parts if part in self.spaces)
            size, place = int(parts[-1][1:]) // 8, name in ("ld", "atom")
            address = self.value(operands[place])
            for n, register in enumerate(re.findall(r"[^{}, ]+", operands[not place])):
                old = read(space, address + n * size, size) if name != "st" or "global" in parts else None
                if name != "ld":
                    new = self.updated(parts, old, operands[2:] if place else [register])
                    write(space, address + n * size, size, new)
                if place:
                    self.registers[register] = fit(old, parts[-1]) % 2**64

    def updated(self, parts, old, operands):
        values = [self.value(operand) for operand in operands]
        if "cas" in parts:
            return values[1] if old == values[0] else old
        return next((ARITHMETIC[part](old, values[0]) for part in parts if part in ("add", "max")), values[0])
