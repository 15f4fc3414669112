"""Whether the program does anything between one module's start or end and the next.

In `self.b(self.a(x))` it does not, so a second scan of the tensor that passes from `a` to `b` would directly follow
the first. A tensor's version cannot show that, since a Triton kernel or a wait for another stream leaves it unchanged.
The caller's bytecode can: the gap is empty if it is a straight run of instructions that only load and store names.

Each empty gap has a token, which the events at its two ends share.
"""

import dis
from dataclasses import dataclass, field
from types import CodeType, FrameType

from torch import nn

_IDLE_PREFIXES = ("LOAD_FAST", "STORE_FAST")
_IDLE = frozenset(
    "LOAD_ATTR LOAD_METHOD LOAD_CONST LOAD_SMALL_INT LOAD_GLOBAL LOAD_DEREF BUILD_TUPLE "  # noqa: SIM905
    "PUSH_NULL PRECALL KW_NAMES RESUME NOP EXTENDED_ARG COPY_FREE_VARS MAKE_CELL".split()
)
_MAX_BODIES = 4096


@dataclass(frozen=True, slots=True)
class Gaps:
    """The tokens of the gaps before and after a call."""

    before: object
    after: object


UNKNOWN = Gaps(object(), object())


@dataclass(slots=True)
class Body:
    """A function's first gap, its last, and those around each of its calls, by the call's offset."""

    code: CodeType  # held, so that its id stays its own
    start: object = field(default_factory=object)
    end: object = field(default_factory=object)
    calls: dict[int, Gaps] = field(default_factory=dict)


_bodies: dict[int, Body] = {}


def around(caller: FrameType) -> Gaps:
    code = caller.f_code
    return (_bodies.get(id(code)) or body_of(code)).calls.get(caller.f_lasti, UNKNOWN)


def body_of(code: CodeType) -> Body:
    if id(code) not in _bodies:
        if len(_bodies) > _MAX_BODIES:
            _bodies.clear()
        _bodies[id(code)] = _read(code)
    return _bodies[id(code)]


def _read(code: CodeType) -> Body:
    body = Body(code)
    if code is nn.Sequential.forward.__code__:  # a loop, but one that calls nothing except modules
        body.end = body.start
        body.calls = {step.offset: Gaps(body.start, body.start) for step in dis.get_instructions(code)}
        return body
    token = body.start
    for step in dis.get_instructions(code):
        if step.opname in _IDLE or step.opname.startswith(_IDLE_PREFIXES):
            continue
        before, token = token, object()
        if step.opname.startswith("CALL"):
            body.calls[step.offset] = Gaps(before, token)
        elif step.opname == "RETURN_VALUE":
            body.end = before
    return body
