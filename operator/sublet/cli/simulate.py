"""`sublet simulate`."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sublet.cli.errors import fail, note
from sublet.cli.options import in_panel
from sublet.files import read_file

if TYPE_CHECKING:
    from sublet.simulation.comparison import Comparison
    from sublet.simulation.sessions import Span

_CLUSTER, _NOTEBOOKS, _COSTS, _OUTPUT = "Cluster", "Modelled notebooks", "Costs", "Output"
_MAX_NODES = 20_000


class Decimal(StrEnum):
    point = "point"
    comma = "comma"


def simulate(
    trace: Annotated[
        Path,
        typer.Argument(exists=True, dir_okay=False, help="CSV with team, gpus, submit_minute and duration_minutes."),
    ],
    schedulers: Annotated[
        str, typer.Option(metavar="NAMES", help="Which to compare.")
    ] = "fifo,culler,backfill,sublet,oracle",
    seed: Annotated[int, typer.Option(help="For the notebook sessions, and for which jobs checkpoint.")] = 0,
    decimal: Annotated[Decimal | None, typer.Option(help="The trace's decimal mark, if it is in doubt.")] = None,
    nodes: Annotated[int | None, in_panel(_CLUSTER, "The cluster's size.", min=1, max=_MAX_NODES)] = None,
    load: Annotated[
        str | None,
        in_panel(_CLUSTER, "Or size it for each of a list: light, full (the default), over-full, or 90%.", "LOADS"),
    ] = None,
    gpus_per_node: Annotated[int, in_panel(_CLUSTER, "Larger jobs run as gangs.", min=1, max=1024)] = 8,
    policy: Annotated[
        Path | None,
        in_panel(_CLUSTER, "An admin policy, or Helm values. Teams are namespaces.", exists=True, dir_okay=False),
    ] = None,
    checkpointing: Annotated[str, in_panel(_CLUSTER, "Jobs that checkpoint, and so are preemptible.", "SHARE")] = "50%",
    notebooks: Annotated[
        int | None, in_panel(_NOTEBOOKS, "Users. Default: one for each 5 GPUs of job demand.", min=0, max=20_000)
    ] = None,
    idle_after: Annotated[str, in_panel(_NOTEBOOKS, "Quiet time before one lends.", "DURATION")] = "30m",
    cull_after: Annotated[str, in_panel(_NOTEBOOKS, "Quiet time before the culler stops one.", "DURATION")] = "30m",
    guaranteed_gpus: Annotated[int, in_panel(_NOTEBOOKS, "Each team's guaranteedGpus.", min=0)] = 0,
    cell: Annotated[str, in_panel(_NOTEBOOKS, "A burst of GPU work.", "MEDIAN,P90")] = "5m,32m",
    pause: Annotated[str, in_panel(_NOTEBOOKS, "The pause after it.", "MEDIAN,P90")] = "10m,1h",
    visit: Annotated[str, in_panel(_NOTEBOOKS, "A day's work.", "MEDIAN,P90")] = "4h,8h",
    left_open: Annotated[str, in_panel(_NOTEBOOKS, "Days after which it is left running.", "SHARE")] = "50%",
    save_time: Annotated[str, in_panel(_COSTS, "To save a notebook's variables.", "DURATION")] = "1m",
    restart_time: Annotated[str, in_panel(_COSTS, "To start or restart a notebook.", "DURATION")] = "1m",
    checkpoint_time: Annotated[str, in_panel(_COSTS, "For a preempted job to stop.", "DURATION")] = "1m",
    resume_time: Annotated[str, in_panel(_COSTS, "For it to get back to work.", "DURATION")] = "2m",
    plot: Annotated[Path | None, in_panel(_OUTPUT, "Draw charts in a .png, .svg or .pdf.", dir_okay=False)] = None,
    by_team: Annotated[bool, typer.Option("--by-team", help="List each team's wait.", rich_help_panel=_OUTPUT)] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.", rich_help_panel=_OUTPUT)] = False,
) -> None:
    """Replay a trace of jobs through the planner, to see what a policy would save. Needs no cluster."""
    from rich.console import Console

    from sublet.policy import MAX_POLICY_BYTES, parse_policy
    from sublet.simulation import report
    from sublet.simulation.comparison import compare
    from sublet.simulation.scenario import Costs, Settings, Workload
    from sublet.simulation.sessions import Habits
    from sublet.simulation.trace import MAX_TRACE_BYTES, read_trace

    if nodes and load is not None:
        raise typer.BadParameter("give either it or --load", param_hint="--nodes")
    names, loads = _schedulers(schedulers), _loads("full" if load is None else load)
    with _plain_errors(policy):
        rules = parse_policy(read_file(policy, MAX_POLICY_BYTES) if policy else "")
    settings = Settings(
        gpus_per_node=gpus_per_node,
        users=notebooks,
        habits=Habits(
            _span(cell, "--cell"), _span(pause, "--pause"), _span(visit, "--visit"), _share(left_open, "--left-open")
        ),
        idle_after=_minutes(idle_after, "--idle-after", least=1),
        cull_after=_minutes(cull_after, "--cull-after", least=1),
        guaranteed_gpus=guaranteed_gpus,
        checkpointing=_share(checkpointing, "--checkpointing"),
        costs=Costs(
            save=_minutes(save_time, "--save-time", least=1),
            restart=_minutes(restart_time, "--restart-time", least=1),
            checkpoint=_minutes(checkpoint_time, "--checkpoint-time", least=1),
            resume=_minutes(resume_time, "--resume-time", least=0),
        ),
        policy=rules,
        seed=seed,
    )
    draw = _plotter(plot) if plot else None
    with _plain_errors(trace):
        read = read_trace(
            read_file(trace, MAX_TRACE_BYTES), {Decimal.point: ".", Decimal.comma: ",", None: None}[decimal]
        )
    _note("the trace's columns that are not read", read.ignored_columns)
    _note("the policy's namespaces that are not teams", sorted(rules.namespaces.keys() - {j.team for j in read.jobs}))

    with _plain_errors(trace):
        workload = Workload(read.jobs, settings)
        scenarios = [workload.on(nodes)] if nodes else [workload.at_load(each) for each in loads]
    for scenario in scenarios:
        if not scenario.jobs:
            fail(f"nothing to replay: the trace has only {' and '.join(scenario.left_out)}")
        if scenario.nodes > _MAX_NODES:
            fail(f"that takes {scenario.nodes:,} nodes, and at most {_MAX_NODES:,} can be replayed; give --nodes")
    with _plain_errors(trace):
        comparisons = compare(scenarios, names, Console(stderr=True))
    if as_json:
        typer.echo(report.as_json(comparisons))
    else:
        report.print_tables(comparisons, Console(), by_team=by_team)
    if draw and plot:
        with _plain_errors(plot):
            draw(comparisons, plot)


def _schedulers(text: str) -> list[str]:
    from sublet.simulation.replay import SCHEDULERS

    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    if not set(names) <= SCHEDULERS.keys():
        raise typer.BadParameter(f"must be some of {','.join(SCHEDULERS)}", param_hint="--schedulers")
    return names


def _loads(text: str) -> list[float]:
    from sublet.simulation.scenario import LOADS

    loads = [LOADS.get(each.strip().lower()) or _fraction(each) for each in text.split(",")]
    if not all(0.1 <= load <= 10 for load in loads):
        raise typer.BadParameter(f"each must be {', '.join(LOADS)}, or from 10% to 1000%", param_hint="--load")
    return loads


def _share(text: str, option: str) -> float:
    if not 0 <= (share := _fraction(text)) <= 1:
        raise typer.BadParameter("must be from 0% to 100%", param_hint=option)
    return share


def _fraction(text: str) -> float:
    """Parses a fraction such as 90% or 0.9. Returns NaN for anything else."""
    match = re.fullmatch(r"\s*+([0-9]++(?:\.[0-9]++)?|\.[0-9]++)\s*+(%?)\s*", text)
    return float(match[1]) / (100 if match[2] else 1) if match else math.nan


def _minutes(text: str, option: str, *, least: int) -> int:
    """Parses a duration, and rounds it up to whole minutes, because the simulated clock moves in minutes."""
    from sublet.api.base import parse_duration

    if not re.fullmatch(r"0|([0-9]{1,5}(\.[0-9]{1,3})?[hms]){1,3}", text.strip()):
        raise typer.BadParameter("must be a duration, such as 90s or 1h30m", param_hint=option)
    if (minutes := math.ceil(parse_duration(text).total_seconds() / 60)) < least:
        raise typer.BadParameter("must be longer than 0s", param_hint=option)
    return minutes


def _span(text: str, option: str) -> "Span":
    from sublet.simulation.sessions import Span

    minutes = [_minutes(each, option, least=1) for each in text.split(",")]
    if len(minutes) != 2 or minutes[0] > minutes[1]:
        raise typer.BadParameter("must be a median and a 90th percentile, such as 5m,32m", param_hint=option)
    return Span(*minutes)


def _plotter(path: Path) -> Callable[[Sequence["Comparison"], Path], None]:
    """Returns the function that draws the plot. Problems are reported now, and not after a long replay."""
    try:
        from sublet.simulation.plot import FORMATS, draw
    except ImportError:
        fail("--plot needs matplotlib; install it, or Sublet's `plot` extra")
    if path.suffix.lower() not in FORMATS:
        raise typer.BadParameter(f"must end in one of {', '.join(FORMATS)}", param_hint="--plot")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        fail(f"{path}: {path.parent} is not a folder that can be written to")
    return draw


@contextmanager
def _plain_errors(path: Path | None) -> Iterator[None]:
    from sublet.policy import BadPolicy
    from sublet.simulation.csv_reader import BadTrace
    from sublet.simulation.nodes import Overcommitted
    from sublet.simulation.replay import Stalled
    from sublet.simulation.scenario import TooLarge

    try:
        yield
    except (BadPolicy, BadTrace, TooLarge) as error:
        fail(f"{path}: {error}")
    except (Overcommitted, Stalled) as error:
        fail(f"{path} has revealed a bug in Sublet: {error}")
    except OSError as error:
        fail(f"{path}: {error.strerror or error}")


def _note(what: str, names: Sequence[str]) -> None:
    if names:
        note(f"{what}: {', '.join(names)}")
