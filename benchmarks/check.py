"""What `faultlab check` costs on the correct programs of tests/correct, beside a plain run of each.

    python benchmarks/check.py [--device cuda|cpu] [--rounds N] [--warm] [NAME...]

A first round fills the compilers' caches and is not counted; --warm leaves it out. In each round the three ways
take turns.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from faultlab import process

PROGRAMS = Path(__file__).resolve().parents[1] / "tests/correct"
NEEDS_A_GPU = {"serving"}
CHECK = [sys.executable, "-m", "faultlab", "check", "--json"]
WAYS = {"plain": [], "quick": [*CHECK, "--quick", "--"], "full": [*CHECK, "--"]}


def timed(command: list[str]) -> process.Completed:
    with tempfile.TemporaryDirectory() as folder:
        done = process.run(command, timeout=900, cwd=Path(folder))
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed ({done.ending}):\n{done.output[-3000:]}")
    return done


def spread(values: list[float]) -> str:
    return f"{median(values):.2f}" + (f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warm", action="store_true", help="the programs have been checked here before")
    options = parser.parse_args()
    usable = {path.stem for path in PROGRAMS.glob("*.py")} - (NEEDS_A_GPU if options.device == "cpu" else set())
    medians: dict[str, list[float]] = {"quick": [], "full": []}
    print("| Program | Plain, s | `--quick`, times | `check`, times | Its runs, s |\n|---|--:|--:|--:|---|")
    for name in options.names or sorted(usable):
        command = [sys.executable, str(PROGRAMS / f"{name}.py"), options.device]
        count = options.rounds + (not options.warm)
        rounds = [{way: timed([*WAYS[way], *command]) for way in WAYS} for _ in range(count)][-options.rounds :]
        ratios = {way: [one[way].seconds / one["plain"].seconds for one in rounds] for way in medians}
        for way, values in ratios.items():
            medians[way].append(median(values))
        stages = json.loads(rounds[-1]["full"].stdout)["stages"]
        runs = ", ".join(f"{one['stage']} {one['seconds']:.1f}" for one in stages if one.get("seconds"))
        plain = median(one["plain"].seconds for one in rounds)
        print(f"| `{name}` | {plain:.1f} | {' | '.join(map(spread, ratios.values()))} | {runs} |", flush=True)
    print(f"| **Median** | | {' | '.join(f'{median(values):.2f}' for values in medians.values())} | |")


if __name__ == "__main__":
    main()
