"""The shared-memory struct, as the host and the device see it."""

from typing import Any

from faultlab import show
from faultlab.show.display import Display

from .reading import Buffer

GRID = 128
COLORS = show.COLORS


def shared_memory(layout: dict[str, Buffer]) -> Display:
    aux = layout["aux"]
    title = f"The device puts aux {aux.shift} bytes past the {GRID}-byte boundary where the host has it"
    canvas, (wide, close) = show.subplots(title, size=(8.5, 4.6), nrows=2, gridspec_kw={"hspace": 0.12})

    ticks = range(layout["bias"].host, aux.host + 2 * GRID + 1, GRID)
    _struct(wide, layout, ticks[0], ticks[-1])
    wide.set_title("Part of the struct. A TMA copy must start on a dotted line")
    wide.set_xticks(ticks)
    wide.vlines(ticks, -0.6, 1.6, color=COLORS.ink, lw=0.8, ls=":", zorder=0)

    low, high = aux.host - 6, aux.host + 12
    _struct(close, layout, low, high)
    close.set_title("The same, magnified until single bytes show")
    close.set_xticks(range(low, high + 1, 2))
    close.set_xticks(range(low, high + 1), minor=True)
    close.vlines([aux.host], -0.6, 1.6, color=COLORS.ink, lw=1.2, ls=":")
    close.annotate(
        "",
        (aux.device, 1),
        (aux.host, 1),
        arrowprops={"arrowstyle": "<->", "color": COLORS.bad, "shrinkA": 0, "shrinkB": 0},
    )
    close.text(aux.host - 0.2, 1, f"{aux.shift} bytes off", ha="right", va="center", color=COLORS.bad, weight="bold")
    close.set_xlabel("bytes from the start of the struct")
    wide.indicate_inset((low, -0.5, high - low, 2), edgecolor=COLORS.ink, alpha=1, lw=1)
    wide.annotate("magnified below", (aux.host, 0.5), (aux.host - 16, 0.5), ha="right", va="center", fontsize=9)
    return show.figure(
        canvas,
        alt=f"Both sides agree up to the bias buffer. aux starts at byte {aux.host} for the host, a multiple "
        f"of {GRID}, and at {aux.device} for the device.",
    )


def _struct(axes: Any, layout: dict[str, Buffer], low: int, high: int) -> None:
    for row, side in enumerate(["host", "device"]):
        for name in "bias", "aux":
            buffer = layout[name]
            start = getattr(buffer, side)
            left, right = max(start, low), min(start + buffer.size, high)
            if left >= right:
                continue
            fill, ink, label = COLORS.memory, COLORS.ink, name
            if name == "aux":
                fill, ink, label = COLORS.bad if start % GRID else COLORS.good, "white", f"aux, from {start}"
            axes.barh(row, right - left, 0.62, left, color=fill, edgecolor="white", lw=0.5)
            axes.text((left + right) / 2, row, label, ha="center", va="center", color=ink)
    axes.set(xlim=(low, high), ylim=(1.6, -0.6))
    axes.set_yticks([0, 1], ["host", "device"])
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
