"""The guard's rewrite as a build step: PTX in; guarded PTX and its layout out. Needs no torch, triton or GPU."""

import argparse
import json
import sys
from pathlib import Path

from faultlab.errors import BadInput
from faultlab.instruments.guard.rewrite import Rewriter


def build(source: Path, target: Path, names: list[str]) -> None:
    rewriter = Rewriter(source.read_text(encoding="utf-8-sig", errors="replace"))
    parameters = rewriter.kernel.parameters
    pointers = [position for position, parameter in enumerate(parameters) if parameter.is_pointer]
    if not pointers:
        raise BadInput(f"no parameter of {rewriter.kernel.name} is marked .ptr, as Triton marks its tensors")
    if len(names) > len(pointers):
        raise BadInput(f"--arguments names {len(names)} pointers, but {rewriter.kernel.name} has {len(pointers)}")
    arguments = dict(zip(pointers, names or [parameters[n].name for n in pointers], strict=False))
    text, layout = rewriter.rewrite(arguments, in_place=True)  # ptxas itself may be the suspect
    target.write_text(text, encoding="utf-8")
    target.with_suffix(".json").write_text(json.dumps(layout.to_json(), indent=1) + "\n", encoding="utf-8")
    print(f"{layout.kernel}: {len(layout.sites)} checked, {len(layout.unchecked)} unchecked")
    for item in layout.unchecked:
        print(f"unchecked: {item.what!r}: {item.why}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m faultlab.instruments.guard", description=__doc__)
    parser.add_argument("source", type=Path, help="PTX with one kernel")
    parser.add_argument("target", type=Path, help="the guarded PTX; its layout goes beside it, as .json")
    parser.add_argument("--arguments", default="", metavar="A,B", help="names of the leading pointers, to guard those")
    options = parser.parse_args()
    try:
        if options.target.suffix != ".ptx" or options.target.resolve() == options.source.resolve():
            raise BadInput("the target must be another file, whose name ends in .ptx")
        build(options.source, options.target, [name for name in options.arguments.split(",") if name])
    except (BadInput, OSError) as error:
        print(f"faultlab: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
