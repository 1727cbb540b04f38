"""The loan's state machine on its own, and the status that it stores."""

from typing import get_args

import pytest

from sublet.api import GpuLoan
from sublet.api.crds import definition
from sublet.api.loan import Step
from sublet.cluster.pod import Pod
from sublet.notebooks.loan import state_machine as events
from sublet.notebooks.loan.state_machine import TRANSITIONS, IllegalTransition, transition
from tests.pure.notebooks.build import loan, notebook, raw_pod
from tests.pure.notebooks.test_next_action import LEND, RETURN
from tests.pure.planner.build import at

POD = Pod.model_validate(raw_pod())


def after(record, *happenings):
    status = record.status
    for event in happenings:
        status = transition(status, event, notebook(raw_pod(), record=record.replace(status=status)), at(10))
    return status


def test_every_event_is_in_the_table():
    defined = {each for each in vars(events).values() if isinstance(each, type) and issubclass(each, events.Event)}
    assert defined - {events.Event} == set(TRANSITIONS)


@pytest.mark.parametrize("start", get_args(Step))
def test_every_step_can_be_reached_from_every_other(start):
    reached = {start}
    for _ in get_args(Step):
        reached |= {step for sources, targets in TRANSITIONS.values() if reached & set(sources) for step in targets}
    assert reached == set(get_args(Step))


def test_a_pod_cannot_be_ended_before_its_save():
    with pytest.raises(IllegalTransition, match="EndingPod cannot happen in the step Saving"):
        after(loan(step="Saving", move=LEND), events.EndingPod(POD, stops_owner=False))


def test_an_event_cannot_lead_to_a_step_that_the_table_lacks(monkeypatch):
    monkeypatch.setitem(TRANSITIONS, events.UsedBeforeSave, (("Saving",), ("Lent",)))
    with pytest.raises(IllegalTransition, match="cannot lead from Saving to Kept"):
        after(loan(step="Saving", move=LEND), events.UsedBeforeSave())


def test_a_status_whose_step_was_edited_can_still_come_to_rest():
    assert after(loan(step="Kept", move=LEND), events.CalledOff(POD)).move is None
    assert after(loan(step="Restoring", gpusGranted=0), events.LoanEnded()).step == "Kept"


def test_a_move_counts_as_one_failure_however_much_goes_wrong():
    record = loan(step="Restarting", move=RETURN, failedRestarts=1)
    assert (
        after(record, events.FellBack("why"), events.ShrinkAbandoned(POD), events.NoPodExpected()).failed_restarts == 2
    )


@pytest.mark.parametrize(("earlier", "minutes"), [(0, 2), (2, 8), (50, 1024)])
def test_the_pause_after_a_failed_restart_doubles_up_to_a_limit(earlier, minutes):
    status = after(loan(step="Restarting", move=RETURN, failedRestarts=earlier), events.FellBack("why"))
    assert status.obstacle.retry_time == at(10 + 60 * minutes)


def test_each_replaced_replica_counts_as_a_failure_and_causes_no_pause():
    status = after(loan(), events.ReplacingReplica(), events.ReplacingReplica())
    assert (status.step, status.since, status.failed_restarts, status.obstacle) == ("Kept", at(10), 2, None)


def test_a_failed_request_does_not_hide_why_the_restart_failed():
    record = loan(step="Restarting", move=RETURN)
    assert after(record, events.AttemptFailed("StartFailed", "no hub")).obstacle.message == "no hub"
    assert (
        after(record, events.FellBack("why"), events.AttemptFailed("StartFailed", "no hub")).obstacle.message == "why"
    )


SAVE = {"id": "m", "skipped": ["log (a file)"], "serverStarted": "2030-01-01T00:00:00Z", "restores": 2}
OLD_MOVE = SAVE | {"statePath": "/home/m", "fromGpus": 2, "toGpus": 0}


def test_a_save_that_an_earlier_version_kept_in_its_move_is_migrated():
    stored = loan(step="Restoring", move=OLD_MOVE).status.dump()
    assert stored["save"] == SAVE | {"path": "/home/m"}
    assert stored["move"].keys() & OLD_MOVE.keys() == {"fromGpus", "toGpus"}
    assert loan(**stored).status.dump() == stored


def test_the_crd_keeps_the_fields_that_the_migration_reads():
    schema = definition(GpuLoan)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    move = schema["properties"]["status"]["properties"]["move"]
    assert OLD_MOVE.keys() <= move["properties"].keys()
    assert move["required"] == ["fromGpus", "toGpus"]


def test_a_save_needs_no_move():
    assert loan(save={"id": "m", "path": "/home/m"}).status.save.path == "/home/m"
