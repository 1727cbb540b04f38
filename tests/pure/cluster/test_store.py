from sublet.api import GpuTrainingJob
from sublet.cluster.cache import Cache
from sublet.cluster.pod import Pod
from sublet.cluster.store import ChangeTracker, Store


def raw(version, name="a", uid="1", **metadata):
    return {"metadata": {"namespace": "team", "name": name, "uid": uid, "resourceVersion": str(version)} | metadata}


def versions(store):
    return {pod.name: pod.metadata.resource_version for pod in store}


def test_a_late_event_does_not_undo_a_newer_write():
    store = Store(Pod)
    store.put(Pod.model_validate(raw(10)))
    store.observe("MODIFIED", raw(9))
    assert versions(store) == {"a": 10}


def test_a_late_answer_does_not_bring_back_a_deleted_object():
    store = Store(Pod)
    store.observe("DELETED", raw(2))
    store.put(Pod.model_validate(raw(1)))
    assert versions(store) == {}


def test_a_late_deletion_spares_a_successor_of_the_same_name():
    store = Store(Pod)
    store.observe("ADDED", raw(5, uid="2"))
    store.observe("DELETED", raw(4, uid="1"))
    assert versions(store) == {"a": 5}


def test_a_list_drops_what_vanished_and_keeps_what_was_written_since():
    store = Store(Pod)
    store.observe("ADDED", raw(1, "gone", "1"))
    store.observe("ADDED", raw(9, "fresh", "2"))
    assert not store.synced
    store.replace([Pod.model_validate(raw(3, "listed", "3"))], version=5)
    assert versions(store) == {"fresh": 9, "listed": 3}
    assert store.synced


def test_a_late_event_does_not_bring_back_an_object_that_a_list_found_to_be_gone():
    store = Store(Pod)
    store.replace([], version=5)
    store.observe("ADDED", raw(4, "late", "1"))
    store.observe("ADDED", raw(6, "new", "2"))
    assert versions(store) == {"new": 6}


def test_an_owner_in_another_namespace_owns_nothing():
    cache, job = Cache(), GpuTrainingJob.model_validate(raw(1, "owner", "9") | {"spec": {}})
    cache.pods.observe("ADDED", raw(1, ownerReferences=[job.reference().dump() | {"controller": True}]))
    assert [pod.name for pod in cache.pods_of(job)] == ["a"]
    assert cache.pods_of(job.replace(metadata=job.metadata.replace(namespace="other"))) == []


def test_an_index_follows_each_change_and_keeps_its_order():
    store = Store(Pod)
    index = store.index(lambda pod: pod.metadata.labels)

    def under(key):
        return [(pod.uid, pod.metadata.resource_version) for pod in index[key]]

    store.observe("ADDED", raw(1, "a", "1", labels={"x": "", "y": ""}))
    store.observe("ADDED", raw(2, "b", "2", labels={"x": ""}))
    store.observe("MODIFIED", raw(3, "a", "1", labels={"x": ""}))
    assert (under("x"), under("y")) == ([("1", 3), ("2", 2)], [])
    store.observe("ADDED", raw(4, "a", "3", labels={"x": ""}))  # the deletion of the first was missed
    store.observe("DELETED", raw(5, "b", "2"))
    assert under("x") == [("3", 4)]


def test_a_change_tracker_reports_each_change_once():
    store, tracker = Store(Pod), ChangeTracker()

    def diff():
        return [[pod.metadata.resource_version for pod in pods] for pods in tracker.diff(store)]

    for version, name in enumerate("abc", 1):
        store.observe("ADDED", raw(version, name, name))
    assert diff() == [[1, 2, 3], []]
    store.observe("MODIFIED", raw(4, "a", "a"))
    store.observe("MODIFIED", raw(5, "a", "a"))
    store.observe("DELETED", raw(6, "b", "b"))
    assert diff() == [[5], [1, 2]]
    assert diff() == [[], []]


def test_a_change_tracker_leaves_changes_beyond_its_limit_for_later():
    store, tracker = Store(Pod), ChangeTracker()
    for version, name in enumerate("abc", 1):
        store.observe("ADDED", raw(version, name, name))
    assert [pod.name for pod in tracker.diff(store, at_most=1)[0]] == ["a"]
    store.observe("DELETED", raw(4, "a", "a"))
    store.observe("DELETED", raw(5, "b", "b"))
    assert [[pod.name for pod in pods] for pods in tracker.diff(store)] == [["c"], ["a"]]


def test_an_unreadable_object_harms_only_itself(caplog):
    store = Store(GpuTrainingJob)
    store.observe("ADDED", raw(1, "bad") | {"spec": {"workers": "s3cret"}})
    store.observe("ADDED", raw(2, "good", "2") | {"spec": {}})
    assert versions(store) == {"good": 2}
    assert "team/bad" in caplog.text
    assert "s3cret" not in caplog.text
