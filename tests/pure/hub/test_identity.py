"""Which pods a real JupyterHub vouches for."""

from dataclasses import replace
from urllib.parse import quote

import pytest

from sublet.hub import Hub, HubError
from sublet.hub.client import VERIFIED_SECONDS
from tests.pure.hub.real import token_of


async def test_a_pod_gets_only_its_own_token_and_its_user_is_not_seen_as_active(real, hub):
    user = real.add_user()
    pod = real.spawn(user, "work")
    before = real.user(user)

    server = await hub.verify(pod)

    assert server.base_url == f"/jupyter/user/{user}/work/"
    assert server.token == pod.token
    assert pod.token not in repr(server) + repr(pod)
    assert real.user(user) == before


async def test_no_forgery_passes_even_once_the_real_pod_has(real, hub):
    victim = real.spawn(real.add_user())
    sibling = real.spawn(victim.user, "other")
    stranger = real.spawn(real.add_user(admin=True))
    administrator = real.request("POST", f"users/{stranger.user}/tokens")["token"]
    await hub.verify(victim)

    not_listed = [
        replace(victim, name="forged"),
        replace(victim, namespace="elsewhere"),
        replace(victim, server="other"),
        replace(victim, server="absent"),
        replace(stranger, user=victim.user),
        *(replace(victim, user=name) for name in ("", "..", "nobody", f"x/../{victim.user}", f"{victim.user}?")),
    ]
    for pod in not_listed:
        with pytest.raises(HubError, match="does not list this pod"):
            await hub.verify(pod)
    for token in ("", "guessed", "two\nlines", "é", stranger.token, administrator, token_of("sublet")):
        with pytest.raises(HubError, match="does not accept this pod's token"):
            await hub.verify(replace(victim, token=token))
    with pytest.raises(HubError, match="does not open its server"):
        await hub.verify(replace(victim, token=sibling.token))


async def test_a_pod_that_its_user_replaced_is_vouched_for_only_until_the_next_look(real):
    now = 0
    hub, other = (Hub(real.url, lambda: token_of("sublet"), clock=lambda: now) for _ in range(2))
    old = real.spawn(real.add_user())
    server = await hub.verify(old)
    await other.verify(old)
    real.request("DELETE", f"users/{old.user}/server")
    new = real.spawn(old.user)

    assert await hub.verify(old) is server
    with pytest.raises(HubError, match="token"):
        await other.verify(old, fresh=True)
    with pytest.raises(HubError, match="token"):
        await other.verify(old)
    now += VERIFIED_SECONDS
    with pytest.raises(HubError, match="token"):
        await hub.verify(old)
    assert (await hub.verify(new)).token == new.token


@pytest.mark.parametrize("service", ["stateless", "cannot-start", "unknown"])
async def test_a_token_that_could_not_finish_a_loan_verifies_nothing(real, service):
    with pytest.raises(HubError, match="admin:servers"):
        await Hub(real.url, lambda: token_of(service)).verify(real.spawn(real.add_user()))


async def test_a_role_can_be_limited_to_some_users(real):
    hub = Hub(real.url, lambda: token_of("only-one"))
    assert await hub.verify(real.spawn(real.add_user("chosen")))
    with pytest.raises(HubError, match="does not list this pod"):
        await hub.verify(real.spawn(real.add_user()))


@pytest.mark.parametrize("name", ["a.b@example.com", "two words", "100%", "a%40b", "zoë-東京", "a?b#c", "auth0|1+2"])
async def test_names_that_need_escaping(real, hub, name):
    pod = real.spawn(real.add_user(name), "my-work")
    assert (await hub.verify(pod)).base_url == f"/jupyter/user/{quote(name, safe='@')}/my-work/"
    await hub.stop(name, "my-work")
    assert not real.user(name)["servers"]["my-work"]["ready"]
    await hub.start(name, "my-work")
    assert not real.user(name)["servers"]["my-work"]["stopped"]
