import re

from dev.paths import ROOT
from sublet.api import GpuTrainingJob
from sublet.views.explain import explain_job


def explained(**status):
    return explain_job(GpuTrainingJob.model_validate({"metadata": {"name": "train"}, "spec": {}, "status": status}))


def test_every_documented_reason_for_waiting_has_a_cure_of_its_own():
    table = (
        (ROOT / "docs/reference/job-status.md")
        .read_text()
        .partition("| `reason` | It waits for |")[2]
        .partition("\n\n")[0]
    )
    reasons = [reason for row in table.splitlines()[2:] for reason in re.findall(r"`(\w+)`", row.split("|")[1])]
    assert "CodeUnavailable" in reasons
    general = explained(phase="Queued", reason="FromALaterRelease").cures
    assert [reason for reason in reasons if explained(phase="Queued", reason=reason).cures == general] == []


def test_a_reason_of_a_later_release_opens_and_is_not_called_harmless():
    found = explained(phase="Queued", reason="FromALaterRelease", message="it waits")
    assert (found.reason, found.message) == ("FromALaterRelease", "it waits")
    assert found.cures[0].startswith("This command has no advice")


def test_a_missing_image_has_the_same_cure_while_the_job_is_still_starting():
    cures = explained(phase="Starting", reason="ImagePullBackOff").cures
    assert cures == explained(phase="Queued", reason="ImageUnavailable").cures
    assert "sublet delete train" in cures[0]


def test_the_checkpoint_folder_is_shown_as_run_takes_it():
    found = explained(phase="Running", checkpoint={"claimName": "runs", "subPath": "train-12ab"})
    assert found.details == ("Its checkpoints are in runs:train-12ab.",)
