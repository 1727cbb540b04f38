"""Time cuDF against pandas on loading, grouping, joining and sorting one table, and check that their answers agree."""

import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sublet_workloads.common import output, single_device
from sublet_workloads.common.cli import new_parser, whole_number
from sublet_workloads.data import flights
from sublet_workloads.rapids import engines
from sublet_workloads.rapids.engines import Engine, Frame

NO_GPU = "no GPU"
ROW, MEAN = "sublet_row", "sublet_mean"  # The columns that the benchmark adds.


@dataclass(frozen=True)
class Options:
    data: Path
    group_by: str
    value: str
    copies: int
    repeats: int


@dataclass(frozen=True)
class Operation:
    run: Callable[[], Frame]
    order: str | None = None  # The column to sort by before comparing, if the libraries guarantee no order.


def parse_options() -> Options:
    parser = new_parser("rapids-benchmark", __doc__)
    add = parser.add_argument
    add("--data", type=Path, default=flights.BUNDLED, help="a CSV file with a header, or a .parquet file")
    add("--group-by", default=flights.GROUP_BY, help="the column to group and join on")
    add("--value", default=flights.VALUE, help="the column of numbers to average and sort by")
    add("--copies", type=whole_number(1), default=3, help="how many times the table is stacked on itself")
    add("--repeats", type=whole_number(1), default=3, help="timed runs of each operation, after one to warm up")
    options = Options(**vars(parser.parse_args()))
    if options.group_by == options.value:
        parser.error("--group-by and --value must name different columns")
    return options


def read(options: Options) -> pd.DataFrame:
    path = options.data
    try:
        table = pd.read_parquet(path) if path.suffix.lower() == ".parquet" else pd.read_csv(path, low_memory=False)
    except (OSError, ValueError, EOFError) as error:
        raise output.WorkloadError(f"cannot read {path}: {error}") from error
    for option, column in ("--group-by", options.group_by), ("--value", options.value):
        if column not in table:
            raise output.WorkloadError(f"{path} has no column {column!r}. Set {option} to one of {list(table)}.")
    if table.empty:
        raise output.WorkloadError(f"{path} has no rows")
    if table[options.value].dtype.kind not in "iuf":
        raise output.WorkloadError(f"column {options.value!r} of {path} holds more than numbers. Set --value.")
    return table


def operations(engine: Engine, file: Path, options: Options) -> dict[str, Operation]:
    """Return the operations to time. The code is the same for both libraries."""
    key, value = options.group_by, options.value
    table = engine.library.read_parquet(file)
    means = table.groupby(key)[value].mean().rename(MEAN).reset_index()
    return {
        "load": Operation(lambda: engine.library.read_parquet(file)),
        "groupBy": Operation(lambda: table.groupby(key)[value].agg(["count", "mean", "max"]).reset_index(), key),
        "join": Operation(lambda: table.merge(means, on=key), ROW),
        "sort": Operation(lambda: table.sort_values([value, ROW])),
    }


def measure(engine: Engine, operation: Operation, repeats: int) -> float:
    """Return the median seconds. The first run is not counted, because it compiles kernels and fills caches."""
    times = []
    for _ in range(1 + repeats):
        engine.wait()
        started = time.perf_counter()
        operation.run()
        engine.wait()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def answer(engine: Engine, operation: Operation) -> pd.DataFrame:
    frame = engine.to_pandas(operation.run())
    return frame.sort_values(operation.order) if operation.order else frame


def difference(expected: pd.DataFrame, actual: pd.DataFrame) -> str | None:
    """Describe how two results differ, or return None.

    Their types may differ, and so may the last digits of a float, because a GPU adds in another order.
    """
    if set(expected) != set(actual) or len(expected) != len(actual):
        return f"{len(actual)} rows of {list(actual)}, not {len(expected)} rows of {list(expected)}"
    for column in expected:
        if not np.array_equal(expected[column].isna(), actual[column].isna()):
            return f"other missing values in column {column!r}"
        left, right = expected[column].dropna().to_numpy(), actual[column].dropna().to_numpy()
        if left.dtype.kind == "f":
            same = np.allclose(left, right, rtol=np.finfo(left.dtype).eps ** 0.5, atol=1e-12)
        else:
            same = np.array_equal(left, right)
        if not same:
            return f"other values in column {column!r}"
    return None


def compare(file: Path, options: Options, gpu: Engine | None) -> dict[str, dict[str, float | str]]:
    """Return each operation's seconds in each library. Fail if the two libraries' results differ."""
    cpu = Engine()
    on_gpu = operations(gpu, file, options) if gpu else {}
    rows: dict[str, dict[str, float | str]] = {}
    for name, operation in operations(cpu, file, options).items():
        seconds = measure(cpu, operation, options.repeats)
        rows[name] = {"pandas": round(seconds, 6), "cudf": NO_GPU}
        if gpu:
            if problem := difference(answer(cpu, operation), answer(gpu, on_gpu[name])):
                raise output.WorkloadError(f"cuDF and pandas disagree on {name}: cuDF has {problem}")
            gpu_seconds = measure(gpu, on_gpu[name], options.repeats)
            rows[name] |= {"cudf": round(gpu_seconds, 6), "speedUp": round(seconds / gpu_seconds, 2)}
        output.say(f"{name:8}" + "".join(f"  {column} {cell:<10}" for column, cell in rows[name].items()).rstrip())
    return rows


def main() -> None:
    options = parse_options()
    single_device.exit_unless_first_worker("rapids-benchmark")
    gpu = engines.on_gpu()
    output.placement(0, 1, str(gpu or Engine()))
    table = pd.concat([read(options)] * options.copies, ignore_index=True)
    rows, columns = table.shape
    output.say(f"{rows} rows of {columns} columns; seconds, as the median of {options.repeats} runs")
    with tempfile.TemporaryDirectory() as folder:
        # Parquet has types, so both libraries start from the same table. Each would guess its own from a CSV file.
        file = Path(folder, "table.parquet")
        table.assign(**{ROW: np.arange(rows)}).to_parquet(file, index=False)
        del table
        seconds = compare(file, options, gpu)
    device = (gpu or Engine()).device
    output.result({"rows": rows, "seconds": seconds, "answersAgree": True if gpu else NO_GPU, "device": device})


if __name__ == "__main__":
    main()
