"""What `verify` returns opens a real jupyterhub-singleuser, over REST and WebSockets."""

from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import aiohttp
import pytest
from yarl import URL

from sublet import jupyter
from tests.pure.hub.test_servers import until
from tests.pure.jupyter.lab import Tab, eventually


async def reach(real, hub, user):
    pod = real.pod(user, "work")
    verified = await hub.verify(pod)
    return jupyter.Server(pod.ip, real.port_of(pod), verified.base_url, verified.token)


@asynccontextmanager
async def tab_of(server):
    api = f"http://{server.host}:{server.port}{server.base_url}api"
    session = {"path": "a.ipynb", "name": "a.ipynb", "type": "notebook", "kernel": {"name": "python3"}}
    async with aiohttp.ClientSession(headers={"Authorization": f"token {server.token}"}) as http:
        opened = await (await http.post(URL(f"{api}/sessions", encoded=True), json=session)).json()
        async with http.ws_connect(URL(f"{api}/kernels/{opened['kernel']['id']}/channels", encoded=True)) as socket:
            yield Tab(socket)


async def run(server, code):
    async with tab_of(server) as tab:
        return await tab.output(await tab.submit(code))


@pytest.mark.slow
async def test_probing_is_not_activity_and_variables_survive_a_restart_through_the_hub(real, hub):
    user = real.add_user("zoë o'brien+1%@example.com")
    pod = real.spawn(user, "work", lab=True)
    server = await reach(real, hub, user)
    marks = {}

    def reports():
        return (real.folder / "log").read_text().count("/activity (")

    async def probe_across_reports():
        """Returns what the Hub then knows."""
        nonlocal marks
        enough = None
        while enough is None or reports() < enough:
            marks = (await jupyter.exchange(server, marks, status="is idle", max_keep=timedelta(hours=8))).marks
            await jupyter.read_activity(server, marks)
            await hub.verify(pod, fresh=True)
            enough = enough or reports() + 3
        return real.user(user)

    assert await probe_across_reports() == await probe_across_reports()

    await run(server, "answer = 42")

    async def save():
        with suppress(jupyter.NotSaved):  # the cell may not be reported idle yet
            volumes = [str(real.folder / pod.name)]
            return await jupyter.save(server, save_id="a", volumes=volumes, policy="BestEffort", marks={}, timeout=120)

    saved = await eventually(save)
    await hub.stop(user, "work")
    await until(hub, user, "work", "stopped")
    await hub.start(user, "work")
    await until(hub, user, "work", "running")

    server = await reach(real, hub, user)
    assert (await jupyter.restore(server, saved.path, notice="", timeout=120)).problems == ()
    assert (await run(server, "print(answer)")).endswith("42")
