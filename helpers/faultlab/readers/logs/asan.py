"""AddressSanitizer, and the LeakSanitizer inside it."""

import re
from collections.abc import Iterator
from typing import Any

from faultlab.evidence.findings import Finding, Frame
from faultlab.readers.logs import symbols
from faultlab.readers.logs.records import Grammar
from faultlab.readers.logs.symbols import HEX, NUMBER

TOOL = "asan"

_HEADER = re.compile(r"(?:ERROR|SUMMARY): AddressSanitizer:? (?:attempting )?(?P<error>[A-Za-z][\w-]+)(?P<rest>.*)")
_LEAK = re.compile(rf"Direct leak of ({NUMBER}) byte\(s\) in")
_ACCESS = re.compile(rf"(READ|WRITE) of size (\d{{1,18}}) at ({HEX})|caused by a (READ|WRITE) memory access")
_FRAME = re.compile(rf"\\?#?(?:\d{{1,4}} +)?{HEX} +(?:in |(?=\())(.*)")
_PLACE = re.compile(
    rf"(?:^| )(?:\((?P<module>[^()]+)\+{HEX}\)"
    r"|(?P<file>(?:[A-Za-z]:)?(?:\.*[/\\][^:()]{1,300}|[^\s:()]+))"  # with spaces, if / or ./ starts it
    r":(?P<line>\d{1,9})(?::\d+)?|(?P<path>\.*/\S+))$"
)
_REGION = re.compile(
    rf"is located (?P<gap>{NUMBER}) bytes (?P<side>after|before|inside|to the right of|to the left of)"
    rf"(?:(?: of)? (?P<size>{NUMBER})-byte region \[(?P<base>{HEX})"
    rf"| .*\((?P<global_base>{HEX})\) of size (?P<global_size>\d{{1,18}}))?"
)
_STACK = re.compile(
    r"(freed|allocated) by thread \S+.* here:|is located in stack of thread|Thread T\d+.* created by|Indirect leak of"
)
_KINDS = (
    ("use-after", "use_after_free"),
    ("double-free", "use_after_free"),
    ("stack-overflow", "segfault"),
    ("flow", "out_of_bounds"),
    ("SEGV", "segfault"),
    ("BUS", "segfault"),
    ("ABRT", "abort"),
    ("ILL", "illegal_instruction"),
)


def _opens(line: str) -> object:
    return _HEADER.search(line) or _LEAK.search(line) or _ACCESS.match(line) or _REGION.search(line)


def _continues(line: str, record: list[str]) -> object:
    if _ACCESS.search(line):
        return not any(map(_ACCESS.search, record))
    return (
        _FRAME.match(line)
        or _REGION.search(line)
        or _STACK.search(line)
        or line.startswith("SUMMARY: AddressSanitizer")
    )


def _frame(text: str) -> Frame:
    text = re.sub(r" \(BuildId: \w+\)$", "", text)
    place = _PLACE.search(text)
    if not place:
        return Frame(symbols.function_name(text))
    line = int(place["line"]) if place["line"] else None
    return Frame(symbols.function_name(text[: place.start()]), place["file"] or place["path"], line, place["module"])


def _parse(lines: list[str]) -> Iterator[Finding]:
    stacks: dict[str | None, list[Frame]] = {"fault": []}
    role: str | None = "fault"
    facts: dict[str, Any] = {"space": "host"}
    for line in lines:
        if frame := _FRAME.match(line):
            stacks.setdefault(role, []).append(_frame(frame[1]))
        elif stack := _STACK.search(line):
            role = {"freed": "free", "allocated": "allocation"}.get(stack[1])
        elif access := _ACCESS.search(line):
            facts.update(access=(access[1] or access[4]).lower(), size=symbols.number(access[2]))
            if access[3]:
                facts["address"] = int(access[3], 16)
        elif region := _REGION.search(line):
            facts["distance"] = symbols.distance(region["side"], symbols.number(region["gap"]) or 0)
            facts["allocation_address"] = symbols.address(region["base"] or region["global_base"])
            facts["allocation_size"] = symbols.number(region["size"] or region["global_size"])
    frames = tuple(stacks.pop("fault"))
    header = next(filter(None, map(_HEADER.search, lines)), None)
    if not frames and (summary := re.match(r"SUMMARY: AddressSanitizer: \S+ (.+?) in (.+)", lines[-1])):
        frames = (_frame(f"{summary[2]} {summary[1]}"),)
    place = symbols.culprit(frames)
    facts.update(function=place.function, file=place.file, line=place.line, frames=frames)
    facts["related"] = tuple(symbols.site(role, stack) for role, stack in stacks.items() if role)

    what = symbols.describe_access(facts.get("size"), None, facts.get("access"))
    if leak := _LEAK.search(lines[0]):
        size = symbols.number(leak[1])
        facts["allocation_size"] = size
        yield Finding(TOOL, "leak", f"{size:,} bytes were never freed", **facts)
    elif header:
        if found := re.match(rf":? on (?:unknown )?(?:address )?({HEX})", header["rest"]):
            facts.setdefault("address", int(found[1], 16))
        kind = next((kind for words, kind in _KINDS if words in header["error"]), "other")
        yield Finding(TOOL, kind, f"{header['error']}: {what}" if "access" in facts else header["error"], **facts)
    elif "free" in stacks:
        yield Finding(TOOL, "use_after_free", f"{what} of a block that was freed", **facts)
    elif frames or "distance" in facts:
        yield Finding(TOOL, "other" if facts.get("distance") is None else "out_of_bounds", f"invalid {what}", **facts)


GRAMMAR = Grammar(
    keywords=("Sanitizer", "Direct leak", "0x"),
    opens=_opens,
    continues=_continues,
    parse=_parse,
    ends=lambda line: line.startswith("SUMMARY: "),  # the legend that follows names every fault there is
)
