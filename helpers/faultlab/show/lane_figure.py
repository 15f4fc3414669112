"""Where the lanes of one instruction went, against the extent of the tensor that they were meant to stay in."""

from typing import Any

from faultlab.errors import BadInput
from faultlab.evidence.traces import Trace
from faultlab.show.display import Display
from faultlab.show.figures import COLORS, figure, subplots
from faultlab.show.text import counted, plain

_MOST_RECORDS = 2000


def lanes(
    trace: Trace, tensor: str | None = None, *, pc: int | None = None, launch: int | None = None, first_pass: int = 1
) -> Display:
    """Draw one instruction's accesses in one launch: by default the first bad one's, else the busiest's.

    Lanes far outside the tensor get a panel of their own, above or below it. In a loop, the passes are numbered
    from `first_pass`.
    """
    records = _chosen(trace, tensor, pc, launch)
    focus = records.iloc[0]
    accesses = trace.lanes(trace.records.index.isin(records.index))
    accesses = accesses[accesses.tensor == focus.tensor].astype({"offset": "int64"})
    region = next(one for one in trace.launches[focus.launch].regions if one.name == focus.tensor)
    extent, name = trace.extent(region, focus.launch), plain(region.name)
    by_visit = accesses.visit.notna().all() and accesses.visit.max() > 1
    if by_visit:
        passes = accesses.visit.astype(float) - 1 + first_pass
        accesses = accesses.assign(x=passes + (accesses.lane - accesses.lane.median()) / 48)
    else:  # the order in which warps run means nothing
        warps = accesses.groupby(["block_z", "block_y", "block_x", "warp"]).ngroup()
        accesses = accesses.assign(x=warps * 32 + accesses.lane)
    accesses = accesses.assign(early=accesses.x <= (accesses.x.min() + accesses.x.max()) / 2)  # the side of its label
    span = max(extent or 0, int(accesses.offset[~accesses.bad].max() if not accesses.bad.all() else 0), 1)
    above, below = accesses.offset > 2 * span, accesses.offset < -span
    panels = [
        (part, near) for part, near in [(above, False), (~above & ~below, True), (below, False)] if near or part.any()
    ]

    bad = accesses[accesses.bad]
    title = _title(bad, len(accesses), name, extent, focus.access)
    heights = [3 if near else 1.25 for _, near in panels]
    size = (8.5, 1.2 + 0.75 * sum(heights))
    canvas, axes = subplots(title, size=size, nrows=len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for (part, near), axis in zip(panels, axes[:, 0], strict=True):
        (_draw_near if near else _draw_far)(axis, accesses[part], name, extent)
        if axis is not axes[-1, 0]:
            axis.spines["bottom"].set_visible(False)
            axis.tick_params(bottom=False)
    instruction = f"{focus.pc:#06x}  {focus.sass if isinstance(focus.sass, str) else ''}".strip()
    axes[0, 0].set_title(plain(instruction), family="monospace", color=COLORS.context)
    axes[-1, 0].set_xlabel(
        f"pass through this instruction, counted from {first_pass}"
        if by_visit
        else "thread, in order of block and warp"
    )
    axes[-1, 0].xaxis.get_major_locator().set_params(integer=True, nbins=12)
    axes[-1, 0].margins(x=0.06)
    axes[-1, 0].autoscale(axis="x")
    return figure(
        canvas, alt=f"{title}. Each dot is one lane's address at {instruction}, in bytes from the start of {name}."
    )


def _chosen(trace: Trace, tensor: str | None, pc: int | None, launch: int | None) -> Any:
    """The records to draw, with the one that decides the tensor first."""
    records = trace.records[trace.records.tensor.notna() & trace.records.pc.notna()]
    if records.empty:
        raise BadInput(
            "no address in this trace is resolved to a tensor; give the tensors to faultlab.resolve_trace first"
        )
    for column, wanted in (("tensor", tensor), ("pc", pc), ("launch", launch)):
        if wanted is not None and not (records[column] == wanted).any():
            spelled = hex if column == "pc" else str
            choices = ", ".join(spelled(one) for one in records[column].unique()[:8])
            raise BadInput(f"no access has the {column} {spelled(wanted)}; choose among {choices}")  # type: ignore[arg-type]
        records = records if wanted is None else records[records[column] == wanted]
    bad = records[records.bad != 0]
    last = records[records.launch == records.launch.max()]
    focus = bad.iloc[0] if len(bad) else last[last.pc == last.pc.mode().iloc[0]].iloc[0]
    records = records[(records.launch == focus.launch) & (records.pc == focus.pc)]
    distance = abs(records.index.to_series() - focus.name)
    return records.loc[distance.sort_values(kind="stable").index[:_MOST_RECORDS]]


def _title(bad: Any, accesses: int, name: str, extent: int | None, access: object) -> str:
    if bad.empty:
        return f"All {accesses:,} lane accesses drawn stay inside {name}" if extent else f"Lane addresses from {name}"
    verb = {"read": "read", "write": "write", "atomic": "update"}.get(str(access), "touch") + "s" * (len(bad) == 1)
    who = f"{counted(len(bad), 'lane')} {verb}"
    if bad.offset.max() < 0:
        return f"{who} {_amount(-bad.offset.min())} before {name}"
    if extent is None or bad.offset.min() < 0:
        return f"{who} outside {name}"
    beyond = int((bad.offset + bad["size"].fillna(1)).max()) - extent
    return (
        f"{who} {'up to ' * (beyond < 1024 and len(bad) > 1)}{_amount(beyond)} past the end of {name}"
        if beyond > 0
        else f"{who} {name} at a bad address"
    )


def _draw_near(axis: Any, accesses: Any, name: str, extent: int | None) -> None:
    if extent:
        axis.axhspan(0, extent, color=COLORS.memory, linewidth=0)
        label = f" {name}: {extent:,} bytes"
        axis.text(0, extent, label, transform=axis.get_yaxis_transform(), va="bottom", color=COLORS.ink)
    good, bad = accesses[~accesses.bad], accesses[accesses.bad]
    axis.scatter(good.x, good.offset, s=22 if len(good) < 500 else 3, color=COLORS.good, linewidths=0)
    axis.scatter(bad.x, bad.offset, s=45, color=COLORS.bad, marker="X", linewidths=0)
    if len(bad):
        first = bad.iloc[0]
        _label(axis, first, name, lift=10 if first.offset >= 0 else -10)
    axis.margins(y=0.16)
    axis.set_ylabel(f"bytes from the start of {name}")
    axis.yaxis.set_major_formatter("{x:,.0f}")


def _draw_far(axis: Any, accesses: Any, name: str, extent: int | None) -> None:
    """Evenly spaced, in order of address: at this distance no scale would separate them."""
    rank = accesses.offset.rank(method="dense")
    axis.scatter(accesses.x, rank, s=45, color=COLORS.bad, marker="X", linewidths=0)
    for index in range(len(accesses)) if len(accesses) <= 4 else [0]:
        _label(axis, accesses.iloc[index], name, height=rank.iloc[index])
    axis.set_ylim(0.3, rank.max() + 0.7)
    nearest = accesses.offset.iloc[accesses.offset.abs().argmin()]
    axis.set_yticks([(rank.max() + 1) / 2], [f"{'+' if nearest > 0 else '−'}{_amount(abs(nearest))}"])
    axis.set_ylabel("not to scale", color=COLORS.context)


def _label(axis: Any, access: Any, name: str, *, height: float | None = None, lift: int = 0) -> None:
    sign = "+" if access.offset >= 0 else "−"
    axis.annotate(
        f"warp {access.warp}, lane {access.lane}: {name} {sign} {abs(access.offset):#x}",
        (access.x, access.offset if height is None else height),
        xytext=(9 if access.early else -9, lift),
        textcoords="offset points",
        ha="left" if access.early else "right",
        va="center",
        color=COLORS.bad,
    )


def _amount(count: int) -> str:
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 1 << shift:
            return f"{count / (1 << shift):.3g} {unit}" if count < 1000 << shift else f"{count >> shift:,} {unit}"
    return counted(count, "byte")
