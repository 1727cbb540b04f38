"""Only a gang's own processes can use Horovod's store. Each worker here has a loopback address of its own."""

from http.client import HTTPConnection

import pytest

from sublet.launcher.rendezvous.membership import CREDENTIAL_HEADER, Members, new_credential

from .pods import DUMP_ENVIRONMENT, free_port, gang
from .test_horovod import RENDEZVOUS, STORE_CLIENT

PAIR = {"framework": "horovod", "workers": 2, "host_pattern": "127.0.0.1{}"}
WORKER_0, WORKER_1, OTHER_POD = "127.0.0.10", "127.0.0.11", "127.0.0.99"


def status(host, port, method, path, credential=None):
    connection = HTTPConnection(host, port)
    connection.request(method, path, headers={CREDENTIAL_HEADER: credential} if credential else {})
    with connection.getresponse() as response:
        return response.status


@pytest.fixture
def credential_at(monkeypatch):
    """What a launcher at this address would present as worker 1."""

    def credential_at(address):
        monkeypatch.setenv("SUBLET_BIND_ADDRESS", address)
        return new_credential(gang(worker=1, **PAIR), store_port=0)

    return credential_at


@pytest.mark.parametrize("host_network", [False, True])
def test_the_gang_meets_while_other_pods_are_turned_away(node, credential_at, host_network):
    port = free_port()
    command = node.script(f"{STORE_CLIENT}{DUMP_ENVIRONMENT}\nmark(f'ready-{{rank}}'); wait_for('go'){RENDEZVOUS}")
    workers = []
    for index, address in enumerate([WORKER_0, WORKER_1]):
        env = {"HOROVOD_GLOO_RENDEZVOUS_PORT": port, "SUBLET_BIND_ADDRESS": address, "HOROVOD_GLOO_IFACE": "lo"}
        workers.append(node.start(command, env, worker=index, host_network=host_network, **PAIR))
    node.wait_for("ready-0", "ready-1")

    requests = [("PUT", "/global/0"), ("GET", "/global/0"), ("DELETE", "/global/0"), ("GET", "/sublet-attendance/1")]
    for credential in None, "é", f"0:0:{'0' * 32}", f"1:99999:{'0' * 32}", credential_at(OTHER_POD):
        assert [status(WORKER_0, port, *request, credential) for request in requests] == [403] * 4
    if host_network:  # Another pod on worker 1's node shares its address and its loopback.
        assert status(WORKER_0, port, "PUT", "/global/0", credential_at(WORKER_1)) == 403
        relay = int(node.environments("HOROVOD_RANK")[1]["HOROVOD_GLOO_RENDEZVOUS_PORT"])
        assert status("127.0.0.1", relay, "PUT", "/global/0") == 403

    node.write("go", "")
    assert [worker.wait() for worker in workers] == [0, 0]


def test_a_credential_needs_the_secret_whose_digest_that_worker_serves(credential_at):
    members = Members(gang(**PAIR), 0, own_credential=new_credential(gang(**PAIR), 0))
    credential = credential_at(WORKER_1)
    _, port, secret = credential.split(":")
    assert not members.verify(f"1:{port}:{'0' * 32}")
    assert not members.verify(f"2:{port}:{secret}")
    assert members.verify(credential)
