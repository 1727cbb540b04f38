"""A restarted server reopens its sessions under their old ids, so that open tabs keep their kernels.

It holds back their cells until the variables are restored.
"""

import asyncio
import sys
from pathlib import Path

import aiohttp
import pytest

from sublet import jupyter
from sublet.jupyter import CONFIG_FILE, read_activity, revival_environment, server_config
from tests.pure.jupyter.lab import Lab, appears

# The restore of this variable touches `began`, and then lasts for as long as `blocked` exists.
SLOW_TO_LOAD = """
import os, time
class Slow:
    def __getstate__(self): return 1
    def __setstate__(self, state):
        if os.path.exists("blocked"):
            open("began", "w").close()
        while os.path.exists("blocked"):
            time.sleep(0.05)
    def __repr__(self): return "loaded"
x = Slow()
"""


@pytest.fixture
async def lab(tmp_path):
    lab = Lab(tmp_path, base_url="/user/ada/")
    (lab.home / ".jupyter").mkdir()
    (lab.home / ".jupyter" / CONFIG_FILE).write_text(server_config())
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


@pytest.mark.slow
async def test_every_start_reopens_them_until_the_restore_has_ended(lab):
    await lab.run("x = 1")
    before, saved = await sessions(lab), await lab.save()
    for _ in range(2):
        await lab.restart(revival_environment(saved.path))
        assert await sessions(lab) == before
    assert (await lab.restore(saved.path, notice="")).problems == ()

    await lab.restart(revival_environment(saved.path))
    assert await sessions(lab) == []
    assert await lab.run("print('x' in dir())") == "False"


async def submit_and_see_it_held(tab, code):
    """A kernel answers in order, so the cell is held if a later request is answered first."""
    cell, later = await tab.submit(code), await tab.submit("", "kernel_info_request")
    while (message := await tab.socket.receive_json())["parent_header"].get("msg_id") != later:
        assert message["parent_header"].get("msg_id") != cell
    return cell


async def first_answer(tab, cell):
    while (message := await tab.socket.receive_json())["parent_header"].get("msg_id") != cell:
        pass
    return message["content"]


async def restart_with_a_slow_save(lab):
    await lab.run(SLOW_TO_LOAD)
    saved = await lab.save()
    (lab.home / "blocked").touch()
    await lab.restart(revival_environment(saved.path))
    return saved


@pytest.mark.slow
async def test_a_cell_waits_through_a_failed_attempt_and_its_user_is_told_why(lab):
    saved = await restart_with_a_slow_save(lab)
    async with lab.tab() as tab:
        cell = await submit_and_see_it_held(tab, "print(x)")
        attempt = asyncio.create_task(lab.restore(saved.path))
        await appears(lab.home / "began")
        attempt.cancel()
        assert "To go on without them, restart the kernel" in (await first_answer(tab, cell))["text"]

        (lab.home / "blocked").unlink()
        second = await submit_and_see_it_held(tab, "print('second')")
        assert (await lab.restore(saved.path, notice="")).problems == ()
        assert await tab.output(cell) == "Sublet lent your GPUs.\nloaded"
        assert await tab.output(second) == "second"


async def test_a_session_with_a_new_id_is_held_too_and_a_closed_tabs_cell_still_runs(lab):
    await lab.run("x = [1]")
    saved = await lab.save()
    await lab.restart(revival_environment(saved.path))
    await lab.close_all()
    async with lab.tab() as tab:
        await submit_and_see_it_held(tab, "x.append(2); open('ran', 'w').close()")
    assert await lab.run("print('not held')", "other.ipynb") == "not held"

    assert (await lab.restore(saved.path, notice="")).problems == ()
    await appears(lab.home / "ran")
    assert await lab.run("print(x)") == "[1, 2]"


@pytest.mark.slow
async def test_an_interrupt_cancels_the_waiting_cell_and_not_the_restore(lab):
    saved = await restart_with_a_slow_save(lab)
    async with lab.tab() as tab:
        cell = await submit_and_see_it_held(tab, "x = 'overwritten'")
        restoring = asyncio.create_task(lab.restore(saved.path, notice=""))
        await appears(lab.home / "began")
        await lab.request("POST", f"kernels/{await lab.open()}/interrupt")
        assert "not run, because it was interrupted" in await tab.output(cell)
    (lab.home / "blocked").unlink()
    assert (await restoring).problems == ()
    assert await lab.run("print(x)") == "loaded"


@pytest.mark.parametrize("operator", ["gone", "loading"])
async def test_restarting_the_kernel_ends_the_wait_and_keeps_the_save(lab, operator):
    saved = await restart_with_a_slow_save(lab)
    async with lab.tab() as tab:
        cell = await submit_and_see_it_held(tab, "print(x)")
        if operator == "loading":
            attempt = asyncio.create_task(lab.restore(saved.path))
            await appears(lab.home / "began")
        await lab.request("POST", f"kernels/{await lab.open()}/restart")
        assert "not run, because its kernel was restarted" in await tab.output(cell)
    if operator == "loading":
        with pytest.raises(jupyter.JupyterError):
            await attempt
    assert await lab.run("print('x' in dir())") == "False"

    assert (await lab.restore(saved.path)).problems == ("a.ipynb: all variables (its user restarted the kernel)",)
    assert await lab.run("print('x' in dir())") == "False"
    assert not await asyncio.to_thread(Path(saved.path, "restored.json").exists)


@pytest.mark.parametrize("ending", ["damaged", "abandoned"])
async def test_a_waiting_cell_is_cancelled_if_its_variables_do_not_come_back(lab, ending):
    await lab.run("x = 1")
    saved = await lab.save()
    await lab.restart(revival_environment(saved.path))
    async with lab.tab() as tab:
        cell = await submit_and_see_it_held(tab, "ran = True")
        if ending == "damaged":
            await asyncio.to_thread(Path(saved.path, "0.pickle").write_bytes, b"")
            assert (await lab.restore(saved.path)).problems
        else:
            await jupyter.abandon_restore(lab.server, ["all variables"])
        assert "This cell was not run, because Sublet could not restore " in await tab.output(cell)
    assert (await lab.run("print('ran' in dir())")).endswith("False")

    await lab.restart(revival_environment(saved.path))
    assert await sessions(lab) == []


@pytest.mark.slow
async def test_only_the_servers_user_can_end_a_hold(lab):
    await lab.run("x = 1")
    saved = await lab.save()
    await lab.restart(revival_environment(saved.path))
    kernel, token = await lab.open(), lab.token
    lab.token = "wrong"
    for path, body in (("sublet/hold", {"kernel_id": None, "problem": ""}), (f"kernels/{kernel}/restart", None)):
        with pytest.raises(aiohttp.ClientResponseError, match="403"):
            await lab.request("POST", path, body)
    lab.token = token
    async with lab.tab() as tab:
        await submit_and_see_it_held(tab, "print(x)")


async def test_the_images_own_configuration_still_applies(lab, tmp_path):
    (tmp_path / "jupyter_server_config.py").write_text("import os; os.environ['CONFIGURED'] = 'yes'")
    await lab.run("import os")
    before, saved = await sessions(lab), await lab.save()
    await lab.restart({"JUPYTER_CONFIG_PATH": str(tmp_path)} | revival_environment(saved.path))
    assert await sessions(lab) == before
    assert (await lab.restore(saved.path, notice="")).problems == ()
    assert await lab.run("print(os.environ['CONFIGURED'], os.environ['JUPYTER_CONFIG_PATH'])") == f"yes {tmp_path}"


async def test_a_damaged_or_missing_save_does_not_stop_the_server(lab):
    await lab.run("x = 1")
    saved = await lab.save()
    await asyncio.to_thread(Path(saved.path, "manifest.json").write_text, "{")
    for path in (saved.path, f"{saved.path}-gone"):
        await lab.restart(revival_environment(path))
        assert await sessions(lab) == []
    assert await lab.run("print(2)") == "2"
