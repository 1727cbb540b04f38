"""rapids-benchmark. There is no GPU, so pandas stands in for cuDF, with the differences that cuDF is allowed."""

from dataclasses import dataclass

import pandas as pd
import pytest

from sublet_workloads.common.output import WorkloadError
from sublet_workloads.rapids import engines
from sublet_workloads.rapids.engines import Engine


@dataclass(frozen=True)
class StandIn(Engine):
    change: object = None

    def to_pandas(self, frame):
        return self.change(frame)


@pytest.fixture
def against(run, monkeypatch, tmp_path):
    """Runs the benchmark against a library whose answers are pandas's after a change."""
    table = pd.DataFrame({"shop": ["b", "a", None, "b", "c"], "price": [0.3, 0.1, 5, 0.2, None]})
    table.to_parquet(file := tmp_path / "sales.parquet")

    def against(change):
        monkeypatch.setattr(engines, "on_gpu", lambda: StandIn(pd, "cudf", "cuda", change))
        return run("rapids_benchmark", "--data", file, "--group-by", "shop", "--value", "price", "--copies", 2)

    return against


def test_groups_and_joins_may_come_in_any_order_and_with_other_rounding(against):
    def harmless(frame):
        if means := [column for column in frame if column.endswith("mean")]:
            return frame.assign(**{means[0]: frame[means[0]] * (1 + 1e-13)})[::-1]
        return frame

    result = against(harmless)
    assert (result["rows"], result["answersAgree"], result["device"]) == (10, True, "cuda")
    for row in result["seconds"].values():
        assert row["speedUp"] == pytest.approx(row["pandas"] / row["cudf"], rel=0.05, abs=0.01)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda frame: frame[1:], "on load: cuDF has 9 rows"),
        (lambda frame: frame.fillna({"price": 0}), "on load: cuDF has other missing values in column 'price'"),
        (lambda frame: frame.assign(count=1) if "count" in frame else frame, "on groupBy: .* column 'count'"),
        (lambda frame: frame.assign(sublet_mean=frame.price) if "sublet_mean" in frame else frame, "on join"),
        (lambda frame: frame.sort_index(), "on sort"),
    ],
)
def test_a_wrong_answer_fails_the_benchmark(against, change, says):
    with pytest.raises(WorkloadError, match=says):
        against(change)


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("absent.csv", None, "No such file"),
        ("empty.csv", "", "cannot read"),
        ("text.parquet", "carrier,arr_delay\n", "cannot read"),
        ("other.csv", "a,b\n1,2\n", r"no column 'carrier'. Set --group-by to one of \['a', 'b'\]"),
        ("header.csv", "carrier,arr_delay\n", "has no rows"),
        ("words.csv", "carrier,arr_delay\nUA,late\n", "holds more than numbers"),
    ],
)
def test_data_that_cannot_be_used_is_explained(run, tmp_path, name, content, says):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(WorkloadError, match=says):
        run("rapids_benchmark", "--data", tmp_path / name)
