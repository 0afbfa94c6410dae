"""Training curves and box plots."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure, SubplotParams

COLUMNS, DOTTED_POINTS = 5, 20
PANELS = ("val/", "loss/", "gate/fid", "gradient/", "rate/", "machine/")


def curves(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """A panel for each logged value, with a colour for each stage."""
    series: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for key, value in row.items():
            if "/" in key and value is not None:
                series[key][row["stage"]].append((row["step"], value))
    stages = dict.fromkeys(row["stage"] for row in rows)
    colours = {stage: f"C{index}" for index, stage in enumerate(stages)}
    names = [name for start in PANELS for name in sorted(series) if name.startswith(start)]
    lines = -(-len(names) // COLUMNS)
    # Fixed margins, since a layout engine takes seconds over this many panels.
    height = 1.7 * lines + 0.5
    margins = SubplotParams(0.05, 0.3 / height, 0.99, 1 - 0.7 / height, wspace=0.3, hspace=0.5)
    figure, handles = Figure((2.4 * COLUMNS, height), subplotpars=margins), {}
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, COLUMNS, index)
        axes.set_title(name, fontsize=9, y=1)
        axes.tick_params(labelsize=7)
        axes.locator_params(nbins=3)
        for stage, points in series[name].items():
            style = ".-" if len(points) < DOTTED_POINTS else "-"
            steps, values = zip(*points, strict=True)
            (handles[stage],) = axes.plot(steps, values, style, color=colours[stage], lw=1)
        if name.startswith("gate/fid"):
            for points in series[name.replace("fid", "threshold")].values():
                (handles["gate threshold"],) = axes.plot(*zip(*points, strict=True), "k_--", lw=1)
    figure.legend(handles.values(), handles, loc="upper left", ncols=len(handles), frameon=False)
    return figure


def box_plots(groups: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """A panel for each score, with a box and a dot a patient for each variant."""
    variants = max(map(len, groups.values()))
    figure = Figure((3 + 3 * len(groups), 1 + 0.35 * variants), layout="constrained")
    panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for axes, (title, values) in zip(panels, groups.items(), strict=True):
        axes.boxplot(
            list(values.values()),
            orientation="horizontal",
            showfliers=False,
            widths=0.6,
            manage_ticks=False,
        )
        for position, dots in enumerate(values.values(), 1):
            axes.plot(dots, [position] * len(dots), "C0.", alpha=0.6)
        axes.set_yticks(range(1, len(values) + 1), list(values), parse_math=False)
        axes.set_ylim(len(values) + 0.6, 0.4)
        axes.set_xlabel(title)
        axes.locator_params(axis="x", nbins=4)
    return figure
