"""Whole loans, driven through the real controller, planner and webhook."""

import pytest

from sublet import jupyter
from sublet.api import GpuLoan
from sublet.cluster.kinds import StatefulSet
from sublet.cluster.pod import Pod

RESTART = ["Saving", "save", "Saved", "Restarting", "delete", "ungate", "Restoring", "restore"]
STOP = ["Saving", "save", "Saved", "Restarting", "scale to 0", "Stopped"]
START = ["Restarting", "scale to 1", "ungate", "Restoring", "restore"]
VARIABLES = {"answer": 42}


async def begin_loan(cluster, until, **policy):
    await cluster.add_notebook(**policy)
    cluster.log.clear()
    cluster.add_job()
    await cluster.reach(until)


async def test_a_notebook_lends_to_a_job_and_has_its_gpus_back_afterwards(cluster):
    await begin_loan(cluster, "Lent")
    await cluster.wait(cluster.job_runs)
    assert (cluster.held(), cluster.variables()) == (0, VARIABLES)
    assert (cluster.loan()["cause"], cluster.loan()["borrower"]["name"]) == ("Job", "train")
    cluster.remove_job()
    await cluster.reach("Kept")
    assert (cluster.held(), cluster.variables()) == (2, VARIABLES)
    assert cluster.story() == [*RESTART, "Lent", *RESTART, "Kept"]
    assert cluster.events() == ["Lending", "Lent", "GivingBack", "GivenBack"]


async def test_the_quota_lists_a_lender_with_its_owner(cluster):
    await begin_loan(cluster, "Stopped", action="Stop")
    await cluster.wait(cluster.job_runs)
    status = cluster.cache.notebook_quotas.get("team", "quota").status
    assert [(row.owner_kind, row.owner_name, row.phase) for row in status.notebooks] == [
        ("StatefulSet", "lab", "Stopped")
    ]
    assert status.gpus.lent == 2


@pytest.mark.parametrize(("action", "step"), [("Shrink", "Lent"), ("Stop", "Stopped")])
async def test_the_planner_knows_which_free_gpus_are_on_loan(cluster, action, step):
    await begin_loan(cluster, step, action=action, giveBack="OnRequest")
    await cluster.wait(cluster.job_runs)
    cluster.submit("small", workers=1, gpusPerWorker=1)
    await cluster.tick()
    cluster.add_job("large")
    cluster.remove_job()
    await cluster.wait(lambda: cluster.job_runs("small"))
    await cluster.wait(lambda: "node1 has 1 free (1 on loan from notebook lab" in cluster.status("large").message)


async def test_gpus_that_come_back_on_request_wait_for_a_claim(cluster):
    await begin_loan(cluster, "Lent", giveBack="OnRequest")
    cluster.remove_job()
    for _ in range(40):
        await cluster.tick()
    assert cluster.story() == [*RESTART, "Lent"]
    cluster.annotate(Pod, "lab-0", "sublet.dev/claim")
    await cluster.reach("Kept")
    assert (cluster.held(), cluster.variables()) == (2, VARIABLES)


async def test_a_claim_on_the_owner_is_answered_once(cluster):
    await begin_loan(cluster, "Lent", giveBack="OnRequest")
    cluster.remove_job()
    cluster.annotate(StatefulSet, "lab", "sublet.dev/claim")
    await cluster.reach("Kept")
    assert [request.partition("=")[0] for request in cluster.loan()["handled"]] == ["sublet.dev/claim"]


async def test_a_stopped_notebook_is_started_again_with_its_variables(cluster):
    await begin_loan(cluster, "Stopped", action="Stop")
    await cluster.wait(cluster.job_runs)
    cluster.remove_job()
    await cluster.reach("Kept")
    assert (cluster.held(), cluster.variables()) == (2, VARIABLES)
    assert cluster.story() == [*STOP, *START, "Kept"]


async def test_a_stopped_notebook_that_its_user_starts_runs_without_the_lent_gpus(cluster):
    await begin_loan(cluster, "Stopped", action="Stop")
    await cluster.wait(cluster.job_runs)
    cluster.scale(1)
    await cluster.reach("Lent")
    assert (cluster.held(), cluster.variables()) == (0, VARIABLES)


async def test_a_notebook_whose_save_fails_keeps_its_pod(cluster):
    cluster.jupyter.save_error = jupyter.NotSaved("NoSpace", "the volume is full")
    await begin_loan(cluster, "Saving")
    for _ in range(20):
        await cluster.tick()
    assert (cluster.story(), cluster.events()) == (["Saving", "Kept"], ["NoSpace"])
    assert (cluster.loan()["obstacle"]["message"], cluster.held()) == ("the volume is full", 2)


@pytest.mark.parametrize("step", ["Saved", "Restarting"])
async def test_a_cell_that_is_run_after_the_save_calls_the_restart_off(cluster, step):
    await begin_loan(cluster, step)
    cluster.run_cell(later=1)
    await cluster.reach("Kept")
    assert (cluster.story()[-4:], cluster.jupyter.disk) == ([step, "Kept", "discard", "Kept"], {})
    assert (cluster.held(), cluster.variables()) == (2, VARIABLES | {"later": 1})
    assert "gpusGranted" not in cluster.loan()
    assert not cluster.jupyter.servers["lab-0"].sealed


@pytest.mark.parametrize(
    ("step", "lost", "story"),
    [
        ("Saved", "pod", ["Restarting", "ungate", "Restoring", "restore", "Kept"]),
        ("Saved", "container", ["Restoring", "restore", "Kept"]),
        ("Restarting", "container", ["Restoring", "restore", "Kept"]),
        ("Restoring", "pod", ["Restarting", "ungate", "Restoring", "restore", "Lent"]),
    ],
)
async def test_a_finished_save_is_restored_if_something_else_ends_the_server(cluster, step, lost, story):
    await begin_loan(cluster, step)
    cluster.remove_job()
    cluster.log.clear()
    cluster.end_pod() if lost == "pod" else cluster.restart_container()
    await cluster.reach(story[-1])
    assert (cluster.story(), cluster.variables()) == (story, VARIABLES)


async def test_a_save_that_the_operator_did_not_live_to_record_is_found(cluster):
    await begin_loan(cluster, "Saving")
    cluster.dies_after = len(cluster.log) + 1
    await cluster.wait(lambda: cluster.jupyter.disk)
    assert cluster.loan()["step"] == "Saving"
    cluster.remove_job()
    cluster.end_pod()
    await cluster.reach("Kept")
    assert cluster.variables() == VARIABLES


async def test_a_saved_notebook_whose_gpus_are_taken_while_it_has_no_pod_comes_back_without_them(cluster):
    await begin_loan(cluster, "Saved")
    cluster.end_pod()
    await cluster.reach("Lent")
    assert (cluster.held(), cluster.variables(), cluster.job_runs()) == (0, VARIABLES, True)
    assert cluster.events() == ["FallingBack", "Lent"]


@pytest.mark.parametrize(
    ("action", "step"),
    [*(("Shrink", step) for step in ("Saving", "Saved", "Restarting", "Restoring")), ("Stop", "Stopped")],
)
async def test_a_move_that_an_earlier_version_began_is_finished_after_an_upgrade(cluster, action, step):
    await begin_loan(cluster, step, action=action)
    status = dict(cluster.loan())
    save = {"statePath" if field == "path" else field: value for field, value in status.pop("save").items()}
    stored = cluster.objects[GpuLoan, "team", "statefulset-lab-0"]
    cluster.put(GpuLoan, "team", stored | {"status": status | {"move": status["move"] | save}})
    await cluster.restart_operator()
    await cluster.wait(cluster.job_runs)
    cluster.remove_job()
    await cluster.reach("Kept")
    assert (cluster.held(), cluster.variables()) == (2, VARIABLES)


async def test_a_lenders_pod_that_the_webhook_missed_is_replaced(cluster):
    await begin_loan(cluster, "Lent")
    await cluster.wait(cluster.job_runs)
    cluster.webhook_up = False
    cluster.end_pod()
    await cluster.wait(lambda: cluster.loan()["failedRestarts"] == 1)
    cluster.webhook_up = True
    await cluster.wait(lambda: cluster.loan()["failedRestarts"] == 0)
    assert (cluster.loan()["step"], cluster.held()) == ("Lent", 0)


async def test_a_notebook_whose_owner_makes_no_new_pod_gets_its_variables_when_one_comes(cluster):
    await begin_loan(cluster, "Restarting")
    cluster.makes_pods = False
    await cluster.reach("Stopped")
    assert (cluster.loan()["failedRestarts"], "FallingBack" in cluster.events()) == (1, True)
    cluster.makes_pods = True
    await cluster.reach("Lent")
    assert cluster.variables() == VARIABLES


@pytest.mark.parametrize(
    ("action", "rests_in", "last_action"),
    [*(("Shrink", "Lent", n) for n in range(1, 27)), *(("Stop", "Stopped", n) for n in range(1, 18))],
)
async def test_the_operator_can_die_after_any_of_its_actions(cluster, action, rests_in, last_action):
    await cluster.add_notebook(action=action)
    cluster.log.clear()
    cluster.dies_after = last_action
    cluster.add_job()
    await cluster.reach(rests_in)
    await cluster.wait(cluster.job_runs)
    cluster.remove_job()
    await cluster.reach("Kept")
    assert len(cluster.log) >= last_action
    assert (cluster.held(), cluster.variables(), cluster.loan()["failedRestarts"]) == (2, VARIABLES, 0)
    assert cluster.story().count("delete") == (2 if action == "Shrink" else 0)


@pytest.mark.parametrize("until", ["2999-01-01", "9999-01-01"])
async def test_a_request_to_keep_the_gpus_is_granted_once_however_long_it_is(cluster, until):
    await cluster.add_notebook(maxKeep="30s")
    cluster.annotate(Pod, "lab-0", "sublet.dev/keep-until", until)
    await cluster.wait(lambda: (cluster.loan() or {}).get("pins"))
    granted = cluster.loan()["pins"]
    cluster.add_job()
    await cluster.reach("Lent")
    assert cluster.loan()["pins"] == granted


async def test_a_server_that_each_restore_kills_is_told_to_stop_holding_cells(cluster, monkeypatch):
    async def killing_restore(*_, **__):
        cluster.restart_container()
        raise jupyter.JupyterError("Jupyter closed the connection")

    async def abandon_restore(address, problems):
        cluster.did("abandon", address.host)

    monkeypatch.setattr(jupyter, "restore", killing_restore)
    monkeypatch.setattr(jupyter, "abandon_restore", abandon_restore)
    await begin_loan(cluster, "Lent")
    assert cluster.story()[-3:] == ["Restoring", "abandon", "Lent"]
    assert cluster.loan()["problems"] == ["all variables (its server ended during 5 attempts)"]


async def test_gpus_that_the_user_offered_come_back_by_themselves(cluster):
    await cluster.add_notebook()
    cluster.annotate(Pod, "lab-0", "sublet.dev/lend")
    await cluster.reach("Lent")
    await cluster.reach("Restoring")
    assert cluster.held() == 2
