import socket
from http.client import HTTPConnection

import pytest

from sublet.launcher.rendezvous.store import Store

from .pods import DUMP_ENVIRONMENT, eventually, free_port

STORE_CLIENT = """
from http.client import HTTPConnection
def store(method, path, body=None):
    connection = HTTPConnection(os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"], os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"])
    connection.request(method, path, body)
    response = connection.getresponse()
    return response.read() if response.status == 200 else None
"""
RENDEZVOUS = """
store("PUT", f"/global/{rank}", b"address %d" % rank)
for peer in range(int(os.environ["HOROVOD_SIZE"])):
    while store("GET", f"/global/{peer}") != b"address %d" % peer:
        time.sleep(0.01)
store("DELETE", f"/global/{rank}")
"""


@pytest.fixture
def start(node):
    port = free_port()

    def start(command, env=None, **changes):
        env = {"HOROVOD_GLOO_RENDEZVOUS_PORT": port, **(env or {})}
        return node.start(command, env, **{"framework": "horovod", "workers": 2, **changes})

    return start


def test_ranks_meet_at_the_store_and_all_get_the_users_variables(node, start):
    command = node.script(STORE_CLIENT + RENDEZVOUS + DUMP_ENVIRONMENT)
    workers = [start(command, {"DATASET": "digits"}, worker=index, gpus_per_worker=2) for index in (1, 0)]
    assert [worker.wait() for worker in workers] == [0, 0]
    ranks = node.environments("HOROVOD_RANK")
    places = ["".join(rank[f"HOROVOD_{name}"] for name in ("RANK", "CROSS_RANK", "LOCAL_RANK")) for rank in ranks]
    assert places == ["000", "101", "210", "311"]
    shared = {
        "DATASET": "digits",
        "HOROVOD_CONTROLLER": "gloo",
        "HOROVOD_CPU_OPERATIONS": "gloo",
        "HOROVOD_GLOO_IFACE": "lo",
        "HOROVOD_SIZE": "4",
        "HOROVOD_LOCAL_SIZE": "2",
        "HOROVOD_CROSS_SIZE": "2",
    }
    assert all(rank.items() >= shared.items() for rank in ranks)


def test_the_store_outlives_worker_0s_own_ranks(node, start):
    command = node.script(
        STORE_CLIENT
        + """
if rank == 0:
    store("PUT", "/global/0", b"here")
    mark("first", os.getpid())
else:
    wait_for("first")
    while alive(open("first").read()):
        time.sleep(0.01)
    assert all(store("GET", "/global/0") == b"here" for _ in range(200))
"""
    )
    workers = [start(command, worker=index) for index in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]


def test_a_failed_worker_0_does_not_wait_for_the_others(node, start):
    command = node.script("sys.exit(5) if rank == 0 else wait_for('never')")
    first, second = start(command, worker=0), start(command, worker=1)
    assert (first.wait(), second.exit_code) == (5, None)


@pytest.mark.parametrize(("worker", "awaited"), [(0, "to reach the store"), (1, "the rendezvous store at 127.0.0.1")])
def test_a_worker_left_alone_gives_up(node, start, worker, awaited):
    alone = start(node.script("mark('ran')"), worker=worker, wait_seconds=1)
    assert alone.wait() == 1
    assert awaited in alone.report["failure"]["output"]
    assert not node.has("ran")


def test_a_taken_port_is_reported(node, start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = start(["true"], {"HOROVOD_GLOO_RENDEZVOUS_PORT": taken.getsockname()[1]}, workers=1)
        assert worker.wait() == 1
    assert "to a free port" in worker.report["failure"]["output"]


@pytest.mark.parametrize("command", [["horovodrun", "-np", "2", "python"], ["sh", "-c", "mpirun -np 2 python t.py"]])
def test_a_launcher_of_horovods_own_is_refused(start, command):
    worker = start(command)
    assert worker.wait() == 2
    assert "Sublet starts Horovod's ranks itself" in worker.report["failure"]["output"]


def test_the_store_answers_bad_requests_and_carries_on(node, start):
    start(node.script("mark('port', os.environ['HOROVOD_GLOO_RENDEZVOUS_PORT']); wait_for('never')"), workers=1)
    eventually(lambda: node.has("port"))

    def status(method, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", int(node.read("port")))
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        with connection.getresponse() as response:
            return response.status

    assert status("GET", "/global/0") == 404
    assert status("GET", "/global") == 400
    assert status("PUT", "/global/" + "k" * 1000) == 400
    assert status("PUT", "/global/0", Content_Length="-1") == 411
    assert status("PUT", "/global/0", Content_Length=str(10**12)) == 413
    assert status("PUT", "/global/0", b"address") == status("GET", "/global/0") == 200


def test_the_store_is_bounded_in_keys():
    store = Store(workers=2, ranks_per_worker=2)
    assert all(store.put(f"scope-{index}", "0", b"") for index in range(store.max_keys))
    assert not store.put("one-more", "0", b"")
    assert store.put("scope-0", "0", b"replaced")
    store.finish("scope-1", "0")
    assert store.put("one-more", "0", b"")


def test_the_store_is_bounded_in_bytes():
    store = Store(workers=2, ranks_per_worker=2)
    assert store.put("global", "0", bytes(store.max_bytes))
    assert not store.put("global", "1", b"x")
    assert store.put("global", "0", b"smaller")
    assert store.put("global", "1", b"x")


def test_a_scope_is_emptied_only_when_all_its_ranks_are_done():
    store = Store(workers=2, ranks_per_worker=1)
    for key in ("0", "1", "rank_0"):
        store.put("global", key, b"address")
    store.finish("global", "0")
    store.finish("global", "7")
    assert store.get("global", "0") == b"address"
    store.finish("global", "1")
    assert store.get("global", "0") is store.get("global", "rank_0") is None
