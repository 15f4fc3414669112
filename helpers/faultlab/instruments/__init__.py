"""Code that runs inside the program under test. docs/extending.md says how to add an instrument.

Each instrument is a folder with a `DECLARATION` and a `Session`. The other modules here are their shared runtime.
"""

from importlib import import_module

from faultlab.instruments.declaration import Declaration

# In the order of their findings, where one run has several.
NAMES = (
    "guard",
    "streams",
    "graphs",
    "gradients",
    "nan",
    "watch",
    "memory",
    "compiled",
    "kernels",
    "census",
    "scout",
    "uncached",
    "collectives",
    "tracer",
)


def declared(name: str) -> Declaration:
    return import_module(f"{__name__}.{name}").DECLARATION
