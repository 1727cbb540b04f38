"""Stopping and starting servers on a real JupyterHub."""

import asyncio

import pytest

from sublet.hub import HubError
from tests.pure.jupyter.lab import eventually


async def until(hub, user, server, state):
    async def reached():
        return await hub.state(user, server) == state

    await eventually(reached)


@pytest.mark.parametrize("server", ["", "work"])
async def test_stop_and_start_can_be_repeated_and_do_not_wait(real, hub, tmp_path, server):
    hold = tmp_path / "hold"
    pod = real.spawn(user := real.add_user(), server, hold=str(hold), profile="gpu")
    await hub.verify(pod)
    await hub.start(user, server)
    assert real.pod(user, server).token == pod.token

    hold.touch()
    await asyncio.gather(hub.stop(user, server), hub.stop(user, server))
    await hub.stop(user, server)
    assert await hub.state(user, server) == "pending"
    with pytest.raises(HubError, match="still stopping"):
        await hub.verify(pod)
    with pytest.raises(HubError, match="still stopping"):
        await hub.start(user, server)
    hold.unlink()
    await until(hub, user, server, "stopped")
    await hub.stop(user, server)
    with pytest.raises(HubError, match="does not list this pod"):
        await hub.verify(pod)

    hold.touch()
    await asyncio.gather(hub.start(user, server), hub.start(user, server))
    await hub.start(user, server)
    assert await hub.state(user, server) == "pending"
    with pytest.raises(HubError, match="still starting"):
        await hub.verify(pod)
    hold.unlink()
    await until(hub, user, server, "running")
    await hub.verify(real.pod(user, server))
    assert real.user(user)["servers"][server]["user_options"] == {"hold": str(hold), "profile": "gpu"}


@pytest.mark.parametrize("options", [{"profile": "gpu"}, {"display_name": "x"}])
async def test_a_second_start_has_the_options_of_the_first(real, hub, options):
    real.spawn(user := real.add_user(), user_options=options)
    await hub.stop(user, "")
    await until(hub, user, "", "stopped")
    await hub.start(user, "")
    await until(hub, user, "", "running")
    assert real.user(user)["servers"][""]["user_options"] == options


async def test_what_was_deleted_is_not_made_again(real, hub):
    real.spawn(user := real.add_user(), "work")
    real.request("DELETE", f"users/{user}/servers/work")
    real.request("DELETE", f"users/{user}/servers/work", {"remove": True})

    for who, server in ((user, "work"), ("nobody", "")):
        await hub.stop(who, server)
        with pytest.raises(HubError, match="no longer has this server"):
            await hub.start(who, server)
        assert await hub.state(who, server) == "missing"
    assert await hub.state(user, "") == "stopped"


async def test_a_spawn_that_fails_can_be_tried_again(real, hub, tmp_path):
    fail = tmp_path / "fail"
    real.spawn(user := real.add_user(), fail=str(fail))
    await hub.stop(user, "")
    await until(hub, user, "", "stopped")
    fail.touch()
    with pytest.raises(HubError, match="check the Hub's log"):  # noqa: PT012
        while True:  # on a slow machine, the start is seen to be under way before it fails
            await hub.start(user, "")
    await until(hub, user, "", "stopped")
    fail.unlink()
    await hub.start(user, "")
    await until(hub, user, "", "running")
