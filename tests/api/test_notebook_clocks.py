"""Lending from a node whose clock is wrong. tests/pure/notebooks/test_clocks.py tests how each use is dated."""

import asyncio

import pytest

from tests.api.kubelet import stamp
from tests.api.notebooks import READY, owner, until_listed
from tests.objects import quota
from tests.pure.jupyter.lab import Lab
from tests.pure.notebooks.test_clocks import WRONG_CLOCK


@pytest.mark.slow
@pytest.mark.parametrize("ahead", [3600, -3600])
def test_a_notebook_is_active_then_lends_and_claims_across_an_operator_restart(
    kubectl, kubelet, operator, tmp_path, ahead
):
    (tmp_path / "sitecustomize.py").write_text(WRONG_CLOCK)
    (tmp_path / "offset").write_text(str(ahead))
    state = {"running": {"startedAt": stamp(ahead)}}
    kubelet.on_bound = lambda pod: kubelet.report(pod, "Running", state, podIP="127.0.0.1", conditions=READY)
    lab, policy = Lab(tmp_path), {"reclaim": "WhenIdle", "state": "Discard", "warnBefore": "0s"}
    lab.start({"PYTHONPATH": str(tmp_path), "WRONG": "everywhere"})
    try:
        asyncio.run(lab.ready())
        asyncio.run(lab.run("x = 1"))
        kubectl.apply(quota(idleAfter="30m", **policy), owner(server=lab.server))
        until_listed(kubectl, "Active", says="quiet for less than idleAfter", held=2)
        operator.kill()
        kubectl.apply(quota(idleAfter="2s", **policy))
        operator.start()
        until_listed(kubectl, "Lent", says="%sublet claim", held=0)
        kubectl.apply(quota(idleAfter="30m", **policy))
        lab.drop_seal()
        asyncio.run(lab.run("%sublet claim"))
        until_listed(kubectl, "Active", held=2)
    finally:
        lab.stop()
