import platform
from dataclasses import asdict
from typing import Any

import click

from faultlab import optional, toolchains
from faultlab.capture import machine, probes
from faultlab.capture.preparing import shortfalls
from faultlab.casebook import find_casebook
from faultlab.cli import _options as shared
from faultlab.show.tables import table
from faultlab.show.text import plain


@click.command()
@shared.everything
@shared.as_json
def command(everything: bool, as_json: bool) -> None:
    """Say what runs live here, and which command fixes what does not."""
    probes.forget()
    casebook, device = find_casebook(), machine.gpu()
    tools = {name: toolchains.find_tool(name) for name in toolchains.TOOLS}
    lacks = {case.name: shortfalls(case) for case in casebook.cases(everything=everything)}
    facts = {
        "schema": 1,
        "python": platform.python_version(),
        "host": machine.host(),
        "gpu": device and asdict(device),
        "casebook": str(casebook.root) if optional.has_course() or casebook.names() else None,
        "cache": str(toolchains.cache_dir()),
        "tools": {
            name: path and {"path": str(path), "version": toolchains.tool_version(path)} for name, path in tools.items()
        },
        "cases": [
            {"name": name, "live": not found, "lacks": [asdict(lack) for lack in found]}
            for name, found in lacks.items()
        ],
    }
    if as_json:
        shared.print_json(facts)
    else:
        print(plain(_as_text(facts)))


def _as_text(facts: dict[str, Any]) -> str:
    device = facts["gpu"] and "{name}, sm_{capability}, driver {driver}".format(**facts["gpu"])
    rows = [("Python", f"{facts['python']} on {facts['host']}"), ("GPU", device or "none")]
    rows += [("casebook", facts["casebook"] or "not installed"), ("cache", facts["cache"])]
    rows += [(name, tool["version"] if tool else "not installed") for name, tool in facts["tools"].items()]
    lines = [table(rows, ["what", "here"]).text, ""]
    if facts["cases"] and not optional.has_course():
        lines.append(f"Only the tools are installed. For these cases, {optional.INSTALL_COURSE}.")
    for case in facts["cases"]:
        lines.append(f"{case['name']}: {'every step runs live' if case['live'] else 'some steps are replayed, as'}")
        lines += [f"  {lack['what']}" + (f": run `{lack['fix']}`" if lack["fix"] else "") for lack in case["lacks"]]
    return "\n".join(lines)
