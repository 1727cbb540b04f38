import pytest

from dev.bench.soak.outages import creates_second_worker
from sublet.api import names

PODS = "/api/v1/namespaces/team/pods?fieldValidation=Strict"
SECOND_WORKER = {names.JOB_LABEL: "train", names.WORKER_LABEL: "1"}


@pytest.mark.parametrize(
    ("path", "labels", "expected"),
    [
        (PODS, SECOND_WORKER, True),
        (f"{PODS}&dryRun=All", SECOND_WORKER, False),
        (PODS, SECOND_WORKER | {names.WORKER_LABEL: "0"}, False),
        (PODS, {names.HOLD: "true"}, False),
    ],
)
def test_only_the_real_second_worker_loses_its_gpus(path, labels, expected):
    assert creates_second_worker("train", "POST", path, {"metadata": {"labels": labels}}) == expected
