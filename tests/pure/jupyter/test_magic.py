"""%sublet, from the user's cell to the operator and back."""

import json
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest

from sublet.jupyter import NotSaved, Requests, api, read_activity, unchanged
from tests.pure.jupyter.lab import eventually

HAS_MAGIC = "print(bool(get_ipython().find_line_magic('sublet')))"


@pytest.fixture
def requests_made(monkeypatch):
    made, send = [], api.Api._request

    def record(self, method, path, *rest, **query):
        made.append(method)
        return send(self, method, path, *rest, **query)

    monkeypatch.setattr(api.Api, "_request", record)
    return made


def letter_file(lab):
    (path,) = lab.home.glob(".jupyter/serverconfig/sublet_*.json")
    return path


async def test_old_and_new_kernels_get_the_magic_and_that_is_not_use(lab, requests_made):
    await lab.run("x = 1")
    await lab.open("r.ipynb", kernel="ir")
    await lab.run("1", "r.ipynb")
    before = await read_activity(lab.server)
    first = await lab.exchange()
    assert first.requests == Requests()
    assert await read_activity(lab.server, first.marks) == before

    requests_made.clear()
    assert await lab.exchange(first.marks) == first
    assert requests_made == ["GET"]

    assert await lab.run("%sublet status") == "It holds 2 GPUs."
    assert await lab.exchange(first.marks, status='It\'s "idle" {x} $HOME.') == first
    assert await lab.run("%sublet", "new.ipynb") == 'It\'s "idle" {x} $HOME.'
    assert await lab.run("%who", "new.ipynb") == "Interactive namespace is empty."


async def test_later_requests_cancel_earlier_ones_and_bad_ones_change_nothing(lab):
    marks = (await lab.exchange()).marks

    async def after(line):
        assert await lab.run(f"%sublet {line}")
        return (await lab.exchange(marks)).requests

    start = datetime.now(UTC)
    claimed = await after("claim")
    assert start <= claimed.claim <= datetime.now(UTC)
    kept = await after("keep 1h 30m  # lunch")
    assert start <= kept.keep_until - timedelta(minutes=90) <= datetime.now(UTC)
    assert kept.claim == claimed.claim
    for line, error in {
        "keep": "say how long",
        "keep 2": "say how long",
        "keep -1h": "say how long",
        "keep 9h": "allows at most %sublet keep 8h",
        "lend now": "use %sublet with one of: status",
        "give": "use %sublet with one of: status",
    }.items():
        assert error in await lab.run(f"%sublet {line}")
    assert (await lab.exchange(marks)).requests == kept
    lent = await after("lend")
    assert (lent.claim, lent.keep_until, lent.lend > kept.claim) == (None, None, True)
    assert (await after("keep 0.5h")).lend is None
    assert await after("keep off") == Requests()
    await after("lend")
    assert (await after("claim")).lend is None


async def test_a_busy_kernel_gets_the_magic_later_without_cancelling_a_loan(lab):
    async with lab.tab() as tab:
        cell = await tab.submit("import os, time\nwhile not os.path.exists('stop'): time.sleep(0.05)")
        await eventually(lab.busy)
        marks = (await lab.exchange()).marks
        assert (await read_activity(lab.server, marks)).busy
        (lab.home / "stop").touch()
        await tab.output(cell)
    assert await lab.run(HAS_MAGIC) == "False"
    marks = (await lab.exchange((await lab.save(marks=marks)).marks)).marks
    assert await unchanged(lab.server, marks)
    assert await lab.run(HAS_MAGIC) == "True"


async def test_a_silent_sublet_shows_and_a_damaged_mailbox_mends(lab):
    marks = (await lab.exchange()).marks
    path = letter_file(lab)
    path.write_text(json.dumps({"letter": json.loads(path.read_text())["letter"] | {"written": time.time() - 3600}}))
    assert "This may be out of date" in await lab.run("%sublet status")
    await lab.exchange(marks)
    assert await lab.run("%sublet status") == "It holds 2 GPUs."

    path.with_suffix(".d").mkdir()
    for nonsense in ([1], {"claim": "now", "lend": time.time() + 9999, "keep_until": 1e300}, {"keep_until": 9e10}):
        (path.with_suffix(".d") / "requests.json").write_text(json.dumps({"requests": nonsense}))
        assert (await lab.exchange(marks)).requests == Requests()

    shutil.rmtree(path.parent)
    assert await lab.run("print(1)", "new.ipynb") == "1"
    assert "Sublet has not contacted this notebook" in await lab.run("%sublet claim")
    await lab.exchange(marks)
    assert await lab.run("%sublet status") == "It holds 2 GPUs."


async def test_a_server_that_cannot_hold_a_mailbox_is_left_alone(lab, requests_made):
    (lab.home / ".jupyter").mkdir(exist_ok=True)
    (lab.home / ".jupyter" / "serverconfig").touch()
    first = await lab.exchange()
    requests_made.clear()
    assert await lab.exchange(first.marks) == first
    assert (first.requests, requests_made) == (Requests(), [])


async def test_a_restart_with_nothing_to_restore_still_tells_the_user_once(lab):
    restored = await lab.restore("")
    await lab.exchange(restored.marks)
    assert await lab.run("print(1)") == "Sublet lent your GPUs.\n1"
    assert await lab.run("print(2)") == "2"


async def test_the_first_magics_requests_are_read_and_a_lost_letter_revives_no_offer(lab):
    marks = (await lab.exchange()).marks
    path, start = letter_file(lab), datetime.now(UTC)
    path.with_suffix(".d").mkdir()
    written = {"lend": 5, "claim": time.time(), "keep_until": time.time() + 3600}
    (path.with_suffix(".d") / "requests.json").write_text(json.dumps({"requests": written}))
    requests = (await lab.exchange(marks)).requests
    assert (requests.lend, requests.claim >= start) == (None, True)
    assert timedelta(minutes=59) < requests.keep_until - start < timedelta(minutes=61)

    await lab.run("%sublet lend")
    assert (await lab.exchange(marks)).requests.lend
    path.unlink()
    assert (await lab.exchange(marks)).requests == Requests()


async def test_check_names_what_blocks_and_allow_lets_the_loan_go_ahead(lab):
    await lab.exchange()
    await lab.run("import hashlib; kept, digest, numbers = [1], hashlib.md5(), (n for n in range(2))")
    report = await lab.run("%sublet check")
    assert report.startswith("A loan would not go ahead, because these would not come back as they are:\n  digest (")
    assert report.endswith("%sublet allow digest")
    assert lab.saves() == []
    assert "'digets' is not a variable" in await lab.run("%sublet allow digets")
    assert await lab.run("%sublet allow digest") == "A loan may change or lose: digest."
    assert (await lab.run("%sublet check")).startswith("A loan would go ahead.")
    saved = await lab.save()
    assert [item.split()[1] for item in saved.skipped] == ["digest", "numbers"]
    await lab.run("%sublet allow --none")
    with pytest.raises(NotSaved, match="cannot save digest"):
        await lab.save(save_id="again")


async def test_the_save_from_an_idle_warning_is_offered_after_a_crash(lab):
    await lab.exchange()
    assert "there is no save of this notebook" in await lab.run("%sublet restore")
    await lab.run("x, y = [1], 2")
    await lab.save(spare=True)
    await lab.close_all()
    assert await lab.run("y = 0", "other.ipynb") == ""
    assert (await lab.run("y = 3")).endswith("To load it, run: %sublet restore")
    report = await lab.run("%sublet restore")
    assert report.startswith("Restored 1 variable from the save of ")
    assert "y (set again since the restart; the newer value was kept)" in report
    assert await lab.run("print(x, y)") == "[1] 3"
