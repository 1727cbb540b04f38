"""Use that Jupyter's kernels do not show, and saving in spite of use."""

import os
import time

import pytest

from sublet.jupyter import NotSaved, look_inside, read_activity, unchanged
from tests.pure.jupyter.lab import eventually

NOTEBOOK = {"type": "notebook", "content": {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}}


async def test_training_from_a_terminal_with_no_kernel(lab):
    async with lab.terminal() as type_in:
        await type_in("echo ready", until_prompt=True)
        before = await read_activity(lab.server)
        quiet = await look_inside(lab.server, {})
        assert quiet.busy is None
        assert await read_activity(lab.server, quiet.marks) == before
        await type_in("sh -c 'echo ready; exec sleep 600'")
        working = await look_inside(lab.server, quiet.marks)
        assert (working.busy, working.marks) == ("has a command running in a terminal", quiet.marks)


async def test_saving_an_open_notebook_is_use_and_reading_it_is_not(lab):
    await lab.request("PUT", "contents/my%20%231%3F.ipynb", NOTEBOOK)
    await lab.run("x = 1", "my #1?.ipynb")
    before, saved = await read_activity(lab.server), await lab.save()
    await lab.request("GET", "contents/my%20%231%3F.ipynb")
    await lab.request("PUT", "config/workspace", {"layout": 1})
    assert await read_activity(lab.server, saved.marks) == before
    assert await unchanged(lab.server, saved.marks)
    await lab.request("PUT", "contents/my%20%231%3F.ipynb", NOTEBOOK)
    assert (await read_activity(lab.server, saved.marks)).last_used > before.last_used
    assert not await unchanged(lab.server, saved.marks)


async def test_editing_a_file_with_no_kernel_is_use_and_a_growing_log_is_not(lab):
    (lab.home / "src").mkdir()
    for name in ("log.txt", "future.py"):
        (lab.home / "src" / name).touch()
    os.utime(lab.home / "src" / "future.py", (time.time() + 9999,) * 2)
    marks = (await look_inside(lab.server, {})).marks
    assert (await read_activity(lab.server, marks)).last_used is None
    await lab.request("PUT", "contents/src/train.py", {"type": "file", "format": "text", "content": "pass"})
    with pytest.raises(NotSaved, match="its user is editing a document") as refused:
        await lab.save(marks=marks)
    assert (await read_activity(lab.server, refused.value.marks)).last_used
    assert (await look_inside(lab.server, marks)).marks == refused.value.marks


async def test_force_gives_up_what_is_running_but_notices_the_users_return(lab):
    await lab.run("x = 1")
    async with lab.tab("stuck.ipynb") as tab, lab.terminal() as idle, lab.terminal() as training:
        await idle("echo ready", until_prompt=True)
        (lab.home / "train.py").write_text("import time\nwhile True: print('ready'); time.sleep(0.1)")
        await training(f"{lab.python} train.py")
        await tab.submit("import time\nwhile True: print('step'); time.sleep(0.1)")
        await eventually(lab.busy)
        with pytest.raises(NotSaved, match="it is running a cell"):
            await lab.save(force=True)
        saved = await lab.save(force=True, policy="BestEffort")
        assert saved.skipped == (
            "stuck.ipynb: all variables (it was running a cell)",
            "work in progress (the notebook is running python from a terminal)",
        )
        assert await unchanged(lab.server, saved.marks)
        await idle("echo ready", until_prompt=True)
        assert not await unchanged(lab.server, saved.marks)
    await lab.close_all()
    assert (await lab.restore(saved.path)).problems == ()
    assert "stuck.ipynb: all variables" in await lab.run("assert x == 1")
