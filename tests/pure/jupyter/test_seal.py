"""Sealing a real server between its save and the end of its pod."""

import asyncio

import pytest

from sublet import jupyter
from sublet.jupyter.channel import Channel
from tests.pure.jupyter.lab import Lab, appears, eventually

REFUSED = "Sublet is restarting this notebook, so this cell was not run. Run it again in a moment."
WAITS = "open('began', 'w').close()\nimport os, time\nwhile not os.path.exists('go'): time.sleep(0.02)\nlate = 1"


@pytest.fixture
async def lab(lab):
    yield lab
    lab.drop_seal()


async def outcome(lab, code, path="a.ipynb"):
    """Run a cell, and return what it printed or the error that it showed."""
    try:
        return await lab.run(code, path)
    except AssertionError as error:
        return str(error).splitlines()[0]


async def test_old_and_new_kernels_refuse_cells_until_the_seal_is_lifted(lab):
    await lab.run("x = 1")
    await lab.run("y = 1", "b.ipynb")
    before = await jupyter.read_activity(lab.server)
    sealed = await jupyter.seal(lab.server, (await lab.save(policy="Discard")).marks, seconds=600)
    again = await jupyter.seal(lab.server, sealed.marks, seconds=600)
    assert (sealed.unused, again.unused) == (True, True)
    assert await jupyter.read_activity(lab.server, again.marks) == before
    assert [await outcome(lab, "x = 2", path) for path in ("a.ipynb", "b.ipynb", "new.ipynb")] == [REFUSED] * 3

    await jupyter.unseal(lab.server)
    assert await lab.run("print(x, len(In), 'do_execute' in vars(get_ipython().kernel))") == "1 3 False"
    assert await lab.run("print('x' in dir())", "new.ipynb") == "False"


async def test_a_server_with_no_kernel_is_sealed_too_and_the_seal_expires(lab):
    marks = (await lab.save(policy="Discard")).marks
    assert (await jupyter.seal(lab.server, marks, seconds=600)).unused
    assert await outcome(lab, "print(1)") == REFUSED

    await jupyter.unseal(lab.server)
    assert (await jupyter.seal(lab.server, (await lab.save(policy="Discard")).marks, seconds=0.5)).unused

    async def runs():
        return await outcome(lab, "print(1)") == "1"

    await eventually(runs)


async def test_a_notebook_that_was_used_after_its_save_is_not_sealed(lab):
    await lab.run("x = 1")
    saved = await lab.save(policy="Discard")
    await lab.run("x = 2")
    assert not (await jupyter.seal(lab.server, saved.marks, seconds=600)).unused
    assert await lab.run("print(x)") == "2"


@pytest.mark.parametrize("call", ["seal.count_cells", "seal.apply"])
async def test_a_cell_that_starts_just_before_the_seal_is_noticed_and_runs_to_its_end(lab, monkeypatch, call):
    await lab.run("x = 1")
    saved, real, cells = await lab.save(policy="Discard"), Channel.call, []
    async with lab.tab() as tab:

        async def after_a_cell(channel, kind, function, **arguments):
            if function == call:
                cells.append(await tab.submit(WAITS))
                await appears(lab.home / "began")
            return await real(channel, kind, function, **arguments)

        monkeypatch.setattr(Channel, "call", after_a_cell)
        assert not (await jupyter.seal(lab.server, saved.marks, seconds=600)).unused
        (lab.home / "go").touch()
        await tab.output(*cells)
    assert await lab.run("print(late)") == "1"  # The call that waited behind the cell has sealed nothing.


async def test_a_kernel_that_is_not_python_or_was_left_out_of_the_save_does_not_stop_the_seal(lab):
    await lab.run("x = 1")
    await lab.run("1", "busy.ipynb")
    await lab.open("r.ipynb", kernel="ir")
    async with lab.tab("busy.ipynb") as tab:
        cell = await tab.submit(WAITS)
        await eventually(lab.busy)
        saved = await lab.save(policy="BestEffort", force=True)
        assert (await jupyter.seal(lab.server, saved.marks, seconds=600)).unused
        assert await outcome(lab, "x = 2") == REFUSED
        await jupyter.interrupt_cells(lab.server)
        with pytest.raises(AssertionError, match="KeyboardInterrupt"):
            await tab.output(cell)


@pytest.mark.slow
async def test_a_seal_does_not_outlive_its_server_although_its_file_does(tmp_path):
    lab = Lab(tmp_path)
    lab.start()
    try:
        await lab.ready()
        await lab.run("x = 1")
        saved = await lab.save()
        assert (await jupyter.seal(lab.server, saved.marks, seconds=600)).unused
        await lab.restart()
        assert len(list(lab.runtime.glob("sublet-seal-*"))) == 1
        await lab.restore(saved.path, notice="")
        assert await lab.run("print(x)") == "1"
    finally:
        await asyncio.to_thread(lab.stop)
