"""Training curves and box plots."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

COLUMNS = 5


def curves(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """A panel for each logged value, with a colour for each stage."""
    series: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for key, value in row.items():
            if key.startswith(("loss/", "val/", "gate/")) and value is not None:
                series[key][row["stage"]].append((row["step"], value))
    colours = {
        stage: f"C{i}" for i, stage in enumerate(dict.fromkeys(row["stage"] for row in rows))
    }
    names = sorted(key for key in series if key == "gate/fid" or not key.startswith("gate/"))
    lines = -(-len(names) // COLUMNS)
    figure = Figure((2.4 * COLUMNS, 1.7 * lines + 0.3), layout="constrained")
    handles = {}
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, COLUMNS, index)
        axes.set_title(name, fontsize=9)
        axes.tick_params(labelsize=7)
        for stage, points in series[name].items():
            style = ".-" if len(points) < 20 else "-"
            (handles[stage],) = axes.plot(
                *zip(*points, strict=True), style, color=colours[stage], lw=1
            )
        if name == "gate/fid":
            for points in series["gate/threshold"].values():
                (handles["gate threshold"],) = axes.plot(*zip(*points, strict=True), "k_--", lw=1)
    figure.legend(
        handles.values(), handles, loc="outside upper left", ncols=len(handles), frameon=False
    )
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
        axes.set_title(title, fontsize=10)
    return figure
