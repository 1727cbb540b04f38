"""Draws comparisons, one row of charts for each cluster size. Needs the `plot` extra."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sublet.simulation.comparison import TITLES, Comparison
from sublet.simulation.outcome import Outcome
from sublet.simulation.report import heading
from sublet.simulation.sessions import DAY
from sublet.text import printable

FORMATS = (".png", ".svg", ".pdf")
_COLOURS = {"fifo": "#777777", "culler": "#CC79A7", "backfill": "#E69F00", "sublet": "#0072B2", "oracle": "#009E73"}
_TEAMS_SHOWN = 12


def draw(comparisons: Sequence[Comparison], path: Path) -> None:
    # Team names are text, even between dollar signs, and an SVG's viewer has more fonts than matplotlib.
    with rc_context({"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 9}):
        figure = Figure(figsize=(16, 0.6 + 3.4 * len(comparisons)), layout="constrained")
        rows = figure.subplots(len(comparisons), 4, squeeze=False, width_ratios=(3, 2, 2, 2))
        for (use, sizes, teams, notebooks), comparison in zip(rows, comparisons, strict=True):
            _draw_use(use, comparison)
            _draw_sizes(sizes, comparison)
            _draw_teams(teams, comparison)
            _draw_notebooks(notebooks, comparison)
        patches = [Patch(color=_COLOURS[name], label=TITLES[name]) for name in comparisons[0].outcomes]
        figure.legend(handles=patches, loc="outside upper center", ncols=len(patches), frameon=False, fontsize=11)
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(path, dpi=100)


def _draw_use(axes: Axes, comparison: Comparison) -> None:
    unit, minutes = ("day", DAY) if comparison.scenario.period > 2 * DAY else ("hour", 60)
    for name, outcome in comparison.outcomes.items():
        shares = [100 * share for share in outcome.gpu_use_timeline]
        edges = [step * outcome.timeline_step_minutes / minutes for step in range(len(shares) + 1)]
        axes.stairs(shares, edges, baseline=None, color=_COLOURS[name], linewidth=1.2, zorder=2 + (name == "sublet"))
    axes.set(xlabel=unit, ylabel="% of GPUs in use", ylim=(0, 102))
    axes.set_title(heading(comparison.scenario), loc="left", fontweight="bold")


def _draw_sizes(axes: Axes, comparison: Comparison) -> None:
    _bars(axes, comparison, lambda o: {size: each.mean_minutes for size, each in o.wait_by_size.items()})
    axes.set(title="Mean wait by job size", xlabel="minutes")


def _draw_teams(axes: Axes, comparison: Comparison) -> None:
    teams = next(iter(comparison.outcomes.values())).wait_by_team
    shown = sorted(sorted(teams, key=lambda team: -teams[team].jobs)[:_TEAMS_SHOWN])
    for index, (name, outcome) in enumerate(comparison.outcomes.items()):
        minutes = [outcome.wait_by_team[team].mean_minutes for team in shown]
        places = [place + 0.15 * (index - (len(comparison.outcomes) - 1) / 2) for place in range(len(shown))]
        axes.plot(minutes, places, "o", color=_COLOURS[name], markersize=4, clip_on=False)
    axes.set_yticks(range(len(shown)), [printable(team, 24) for team in shown])
    axes.grid(axis="y", alpha=0.3)
    axes.set_xlim(left=0)
    title = "Mean wait by team" if len(teams) == len(shown) else f"Mean wait of the {len(shown)} busiest teams"
    axes.set(title=title, xlabel="minutes", ylim=(len(shown) - 0.5, -0.5))


def _draw_notebooks(axes: Axes, comparison: Comparison) -> None:
    def counts(outcome: Outcome) -> dict[str, int]:
        return {
            "interruptions": outcome.interruptions,
            "restarts": outcome.notebook_restarts,
            "variables lost": outcome.variables_lost,
        }

    _bars(axes, comparison, counts)
    axes.set(title="Notebooks (modelled)", xlabel="times")


def _bars(axes: Axes, comparison: Comparison, values: Callable[[Outcome], Mapping[str, float]]) -> None:
    height = 0.8 / len(comparison.outcomes)
    for index, (name, outcome) in enumerate(comparison.outcomes.items()):
        groups = values(outcome)
        places = [group - 0.4 + (index + 0.5) * height for group in range(len(groups))]
        bars = axes.barh(places, list(groups.values()), height, color=_COLOURS[name])
        axes.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=8)
        axes.set_yticks(range(len(groups)), list(groups))
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlim(left=0)
