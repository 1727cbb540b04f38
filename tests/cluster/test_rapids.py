"""rapids-aggregate and rapids-benchmark, as jobs and from inside their image."""

import json

import pytest

from tests.cluster import in_image
from tests.cluster.workloads import logs, run_example

pytestmark = pytest.mark.slow

COMPARE_WITH_PLAIN_PYTHON = """
import collections, csv, gzip, json, pyarrow.parquet as pq
delays = collections.defaultdict(list)
for row in csv.DictReader(gzip.open('/opt/sublet/data/flights.csv.gz', 'rt')):
    delays[row['carrier']].append(None if row['arr_delay'] == 'NA' else int(row['arr_delay']))
known = {key: [each for each in values if each is not None] for key, values in sorted(delays.items())}
print(json.dumps({
    'expected': [[key, len(v), sum(v), min(v), max(v), sum(v) / len(v)] for key, v in known.items()],
    'missing': sum(values.count(None) for values in delays.values()),
    'totals': [list(row.values()) for row in pq.read_table('/volume/totals.parquet').to_pylist()],
    'reasons': collections.Counter(pq.read_table('/volume/rejected')['reason'].to_pylist()),
}))
"""


def test_the_aggregation_example_equals_an_independent_computation(cluster, kubectl, tmp_path):
    result = run_example(cluster, kubectl, "rapids-aggregate")
    assert "uses pandas on cpu" in logs(kubectl, "rapids-aggregate")

    in_image.start(kubectl, "rapids", job="rapids-aggregate")
    found = json.loads(kubectl("exec", "rapids", "--", "python", "-c", COMPARE_WITH_PLAIN_PYTHON))
    assert found["totals"] == found["expected"]
    assert found["reasons"] == {"no arr_delay": found["missing"]}
    assert result["records"] == sum(row[1] for row in found["expected"]) == 336_776 - found["missing"]
    assert (result["sum"], result["badRecords"]) == (sum(row[2] for row in found["expected"]), found["missing"])
    in_image.check(kubectl, "rapids", tmp_path, "check_aggregate.py", "check_nuclio.py", "check_benchmark.py")


def test_the_benchmark_example_fills_the_pandas_column_and_a_second_worker_stands_aside(cluster, kubectl):
    result = run_example(cluster, kubectl, "rapids-benchmark", workers=2)
    assert result["rows"] == 3 * 336_776
    assert set(result["seconds"]) == {"load", "groupBy", "join", "sort"}
    assert all(row["pandas"] > 0 and row["cudf"] == "no GPU" for row in result["seconds"].values())
    assert result["answersAgree"] == "no GPU"
    assert "worker 1 has nothing to do" in logs(kubectl, "rapids-benchmark")
