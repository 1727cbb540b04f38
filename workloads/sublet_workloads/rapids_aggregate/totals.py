"""The aggregation itself. This is the code that runs on the GPU, and the file to change for other statistics."""

from collections.abc import Sequence

import pandas as pd

from sublet_workloads.rapids.engines import Engine
from sublet_workloads.rapids_aggregate.records import ValidRecord

# How to combine each statistic across two batches.
COMBINE = {"count": "sum", "sum": "sum", "min": "min", "max": "max"}


def empty() -> pd.DataFrame:
    types = {"key": "str", "count": "int64"} | dict.fromkeys(["sum", "min", "max", "mean"], "float64")
    return pd.DataFrame(columns=list(types)).astype(types)


def add(engine: Engine, totals: pd.DataFrame, records: Sequence[ValidRecord]) -> pd.DataFrame:
    """Return the totals with these records included: one row for each key, sorted by key."""
    if not records:
        return totals
    library = engine.library
    batch = library.DataFrame({"key": [each.key for each in records], "value": [each.value for each in records]})
    added = batch.groupby("key")["value"].agg(list(COMBINE)).reset_index().astype({"count": "int64"})
    if len(totals):
        both = library.concat([library.DataFrame(totals[["key", *COMBINE]]), added], ignore_index=True)
        added = both.groupby("key").agg(COMBINE).reset_index()
    added["mean"] = added["sum"] / added["count"]
    return engine.to_pandas(added.sort_values("key")).reset_index(drop=True)
