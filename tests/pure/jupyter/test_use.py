"""What counts as using a notebook, on a real server."""

import asyncio
from dataclasses import replace

import pytest

from sublet.jupyter import JupyterError, NotSaved, channel, discard, read_activity, unchanged
from sublet.jupyter.helper_kernel import HELPER_PATH
from tests.pure.jupyter.lab import Lab, appears, eventually

# Saving this variable creates the file "saving", and then blocks until the file "go" exists.
GATE = """
import os, time
class Gate:
    def __reduce__(self):
        open("saving", "w").close()
        while not os.path.exists("go"): time.sleep(0.02)
        return Gate, ()
gate = Gate()"""


async def refusal(lab, **overrides):
    with pytest.raises(NotSaved) as raised:
        await lab.save(**overrides)
    return f"{raised.value.reason}: {raised.value.message}"


async def test_a_wrong_token_is_named_but_not_shown(lab):
    server = replace(lab.server, token="wr0ng")
    with pytest.raises(JupyterError, match=r"^Jupyter answered HTTP 403: its token is wrong or missing$"):
        await read_activity(server)
    assert "wr0ng" not in repr(server)


async def test_a_silent_cell_is_use_and_an_open_tab_is_not(lab):
    async with lab.tab() as tab:
        cell = await tab.submit("import os, time\nwhile not os.path.exists('stop'): time.sleep(0.05)")

        async def busy():
            return (await read_activity(lab.server)).busy

        assert await eventually(busy) == "is running a cell"
        assert (await refusal(lab, policy="Discard")).startswith("InUse: it is running a cell")
        (lab.home / "stop").touch()
        await tab.output(cell)
    await lab.run("")
    before = await read_activity(lab.server)
    async with lab.tab() as tab:
        for kind in ("kernel_info_request", "comm_info_request"):
            await tab.output(await tab.submit("", kind))
        await lab.request("GET", "kernels")
    assert await read_activity(lab.server) == before


async def test_saving_and_discarding_are_not_use_but_the_next_cell_is(lab):
    await lab.run("x = 1")
    before = await read_activity(lab.server)
    first = await lab.save()
    again = await lab.save(marks=first.marks)
    assert again.path == first.path
    assert await unchanged(lab.server, again.marks)
    marks = await discard(lab.server, again.path, again.marks)
    assert lab.saves() == []
    assert await read_activity(lab.server, marks) == before

    assert await lab.run("print([name for name in dir() if name[0] != '_'][-1], len(In), '_sublet' in str(dir()))") == (
        "x 3 False"
    )
    assert (await read_activity(lab.server, marks)).last_used > before.last_used
    assert not await unchanged(lab.server, again.marks)


async def test_a_cell_queued_behind_the_saver_is_use(lab):
    await lab.run(GATE)
    before = await read_activity(lab.server)
    async with lab.tab() as tab:
        saving = asyncio.create_task(lab.save())
        await appears(lab.home / "saving")
        cell = await tab.submit("y = 2")
        await lab.request("GET", "kernels")
        (lab.home / "go").touch()
        saved = await saving
        await tab.output(cell)
    assert not await unchanged(lab.server, saved.marks)
    assert (await read_activity(lab.server, saved.marks)).last_used > before.last_used


async def test_a_save_may_outlast_jupyters_time_limit_for_an_unanswered_ping(tmp_path, monkeypatch):
    monkeypatch.setattr(channel, "_PONG_SECONDS", 0.1)
    lab = Lab(tmp_path, options=['--ServerApp.tornado_settings={"ws_ping_interval": 500, "ws_ping_timeout": 3000}'])
    lab.start()
    try:
        await lab.ready()
        await lab.run(GATE)
        saving = asyncio.create_task(lab.save())
        await appears(lab.home / "saving")
        await lab.open("unread.ipynb")
        async with lab.tab("unread.ipynb"):  # This socket is opened after Sublet's own, and is not read either.
            await eventually(lambda: asyncio.to_thread(lambda: "ping timeout" in (lab.data / "log").read_text()))
        (lab.home / "go").touch()
        assert (await saving).path
    finally:
        lab.stop()


async def test_interrupting_the_saver_cancels_the_loan(lab):
    await lab.run(GATE)
    refused = asyncio.create_task(refusal(lab, policy="BestEffort"))
    await appears(lab.home / "saving")
    await lab.request("POST", f"kernels/{await lab.open()}/interrupt")
    assert (await refused).startswith("InUse: a.ipynb: its user interrupted the kernel")
    assert lab.saves() == []


async def test_shutting_down_sublets_kernel_ends_a_save_without_waiting_for_its_timeout(lab):
    await lab.run(GATE)
    refused = asyncio.create_task(refusal(lab, timeout=40))
    await appears(lab.home / "saving")
    (helper,) = (each for each in await lab.request("GET", "sessions") if each["path"] == HELPER_PATH)
    await lab.request("DELETE", f"sessions/{helper['id']}")
    (lab.home / "go").touch()
    assert (await refused).startswith("Unreachable: the kernel was shut down")
    assert await lab.run("print(type(gate).__name__)") == "Gate"


async def test_a_terminal_is_work_only_while_a_command_runs(lab):
    async with lab.terminal() as type_in:
        await type_in("echo ready", until_prompt=True)
        saved = await lab.save()
        assert saved.path == ""
        assert await unchanged(lab.server, saved.marks)
        await type_in("sh -c 'echo ready; exec sleep 600'")
        assert not await unchanged(lab.server, saved.marks)
        assert (await read_activity(lab.server)).last_used
        assert (await refusal(lab, policy="Discard")).startswith("InUse: it is running sleep from a terminal")


async def test_background_work_is_use_and_sleeping_helpers_are_not(lab):
    await lab.run("""
import subprocess, threading
stop = threading.Event()
def spin():
    while not stop.is_set(): pass
threading.Thread(target=spin).start()""")
    assert "InUse: it has a kernel that is working in the background" in await refusal(lab, policy="BestEffort")
    await lab.run("stop.set(); child = subprocess.Popen(['yes'], stdout=subprocess.DEVNULL)")
    assert "InUse: it is running yes in the background" in await refusal(lab, policy="Discard")

    await lab.run("child.kill(); child.wait(); parked = subprocess.Popen(['cat'], stdin=subprocess.PIPE)")
    board = "import socket; s = socket.create_server(('127.0.0.1', 0)); print('ready'); s.accept()"
    async with lab.terminal() as type_in:
        await type_in(f'{lab.python} -c "{board}"')
        saved = await lab.save(policy="Discard")
        assert (saved.path, lab.saves()) == ("", [])
        assert await unchanged(lab.server, saved.marks)
        await lab.open("b.ipynb")
        assert not await unchanged(lab.server, saved.marks)


async def test_a_helper_kernel_left_by_a_crash_is_not_use_and_gets_closed(lab):
    await lab.open(HELPER_PATH)
    activity = await read_activity(lab.server)
    assert (activity.kernels, activity.last_used) == (0, None)
    await discard(lab.server, str(lab.home / ".sublet" / "gone"), {})
    assert await lab.request("GET", "kernels") == []
