"""Makes a trial save of a notebook when its idle warning is due.

The notebook's user then hears in advance what a loan would leave out or change. The loan's own save can also skip its
slowest part, and a recent save exists if the notebook crashes or is culled.
"""

import secrets
from dataclasses import replace
from datetime import datetime, timedelta

from sublet import jupyter
from sublet.api.reasons import Reason
from sublet.notebooks.activity.endpoint import persistent_paths, scratch_paths
from sublet.notebooks.activity.model import Activity, SaveCheck
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.loan.save_and_stop import SAVE_SECONDS
from sublet.notebooks.model import Notebook
from sublet.notebooks.view import NotebookView

# With less time than this before the loan, nobody could act on the result, and the check would only delay the loan.
_MIN_NOTICE = timedelta(seconds=3)


def is_due(view: NotebookView, now: datetime) -> bool:
    notebook, activity, lends_at = view.notebook, view.activity, view.assessment.lends_at
    if not (notebook.pod and activity and lends_at) or notebook.record.move or notebook.policy.state == "Discard":
        return False
    if activity.crashing_since or (
        activity.save_check and activity.save_check.quiet_since == activity.quiet_since(notebook.pod)
    ):
        return False
    # The check keeps the kernels busy, so it does not begin while their user is only pausing between two cells.
    return lends_at - min(notebook.warn_before, notebook.idle_after / 2) <= now <= lends_at - _MIN_NOTICE


async def run(deps: Dependencies, notebook: Notebook, activity: Activity) -> Activity:
    """Returns the activity with the check's result, and with marks that keep the check from counting as use."""
    pod = notebook.pod
    assert pod
    check, marks = SaveCheck(activity.quiet_since(pod)), activity.marks
    try:
        saved = await jupyter.save(
            await notebook.server(deps, pod),
            save_id=f"check-{secrets.token_hex(6)}",
            volumes=persistent_paths(pod),
            scratch=scratch_paths(pod),
            policy=notebook.policy.state,
            marks=marks,
            timeout=SAVE_SECONDS,
            spare=True,
        )
        check, marks = replace(check, differences=saved.skipped), saved.marks
    except jupyter.NotSaved as refusal:
        marks = refusal.marks or marks
        if refusal.reason not in (Reason.IN_USE, Reason.UNREACHABLE):
            check = replace(check, refusal=refusal.message)
    except jupyter.JupyterError:
        pass  # The next probe reports that, and the loan's own save makes the same check.
    return replace(activity, save_check=check, marks=marks)
