"""A restarted server reopens its sessions under their old ids, so that open tabs keep their kernels."""

import asyncio
import sys
from pathlib import Path

import pytest

from sublet.jupyter import read_activity, revival_environment
from tests.pure.jupyter.lab import Lab


@pytest.fixture
async def lab(tmp_path):
    lab = Lab(tmp_path, base_url="/user/ada/")
    lab.start()
    try:
        await lab.ready()
        yield lab
    finally:
        lab.stop()


async def sessions(lab):
    return sorted((found["id"], found["path"], found["kernel"]["id"]) for found in await lab.request("GET", "sessions"))


async def move(lab, path, to):
    """Only a rename can put two sessions at one path."""
    (session_id,) = [session_id for session_id, at, _ in await sessions(lab) if at == path]
    await lab.request("PATCH", f"sessions/{session_id}", {"path": to})
    return session_id


async def test_sessions_keep_their_ids_even_if_they_share_a_kernel_or_a_path_and_that_is_not_use(lab):
    await lab.run("x = 'first'")
    console = {"path": "console", "name": "console", "type": "console", "kernel": {"id": await lab.open()}}
    await lab.request("POST", "sessions", console)
    await lab.run("x = 'second'", "b.ipynb")
    twin = await move(lab, "b.ipynb", "a.ipynb")
    before, saved = await sessions(lab), await lab.save()

    await lab.restart(revival_environment(saved.path))
    assert await sessions(lab) == before
    restored = await lab.restore(saved.path, notice="")
    assert restored.problems == ()
    assert await sessions(lab) == before
    async with lab.tab() as tab:
        await tab.output(await tab.submit("", "kernel_info_request"))
    assert (await read_activity(lab.server, restored.marks)).last_used is None

    await lab.request("PATCH", f"sessions/{twin}", {"path": "b.ipynb"})
    assert [await lab.run("print(x)", path) for path in ("console", "b.ipynb")] == ["first", "second"]


async def test_a_cell_run_before_the_restore_waits_for_its_variables_and_packages(lab, tmp_path):
    hook = tmp_path / "outside" / "hook.pth"
    spec = lab.data / "kernels/python3/kernel.json"
    at_start = f"import site; site.addsitedir({str(hook.parent)!r})"
    spec.write_text(spec.read_text().replace("import sys", f"import sys; {at_start}", 1))
    await lab.run("x = 1")
    hook.parent.mkdir(parents=True)
    hook.write_text("import sys; sys.hooked = sys.executable\n")
    saved = await lab.save(roots=[str(tmp_path / "outside")])
    hook.unlink()

    await lab.restart(revival_environment(saved.path))
    early = asyncio.create_task(lab.run("import sys; print(x, sys.hooked)"))
    assert (await lab.restore(saved.path)).problems == ()
    assert await early == f"Sublet lent your GPUs.\n1 {sys.executable}"


async def test_only_the_first_start_reopens_them_and_a_later_one_is_restored_under_new_ids(lab):
    await lab.run("x = 'first'")
    await lab.run("x = 'second'", "b.ipynb")
    await move(lab, "b.ipynb", "a.ipynb")
    saved = await lab.save()
    await lab.restart(revival_environment(saved.path))
    assert len(await sessions(lab)) == 2

    await lab.restart(revival_environment(saved.path))
    assert await sessions(lab) == []
    assert (await lab.restore(saved.path, notice="")).problems == ()
    assert len(await lab.request("GET", "kernels")) == 2
    assert await lab.run("print(x)") == "first"


async def test_a_damaged_or_missing_save_does_not_stop_the_server(lab):
    await lab.run("x = 1")
    saved = await lab.save()
    await asyncio.to_thread(Path(saved.path, "manifest.json").write_text, "{")
    for path in (saved.path, f"{saved.path}-gone"):
        await lab.restart(revival_environment(path))
        assert await sessions(lab) == []
    assert await lab.run("print(2)") == "2"
