"""Room that is promised to an arriving pod is not exchanged for room that a terminating pod still holds."""

import pytest

from sublet.planner import plan
from sublet.planner.model import PendingNotebook, Start, Stay
from tests.pure.planner.build import GPU, at, job, lent, node, pod, requirements, snapshot


@pytest.mark.parametrize(
    "notebook",
    [
        {"give_back_requests": [lent("lab", "node1", gpus=1, claimed=True, saved=True)]},
        {"pending_notebooks": [PendingNotebook("lab", "team", at(0), GPU, requirements(1), name="lab", gated=False)]},
        {"pods": [pod("lab", "node1", 1, stay=Stay.ARRIVING)]},
    ],
    ids=["given back", "nominated", "restarting"],
)
def test_a_job_does_not_take_a_notebooks_free_gpu_and_leave_it_one_that_is_still_in_use(notebook):
    pods = [pod("victim", "node1", 1, stay=Stay.LEAVING), *notebook.get("pods", ())]
    decision = plan(snapshot(job(), nodes=[node("node1")], **notebook | {"pods": pods})).jobs["train"]
    assert not isinstance(decision, Start)
    assert decision.reason == "WaitingForPodsToStop"
