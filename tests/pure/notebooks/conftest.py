import pytest

from tests.pure.notebooks.cluster import Cluster


@pytest.fixture
async def cluster(monkeypatch, caplog):
    """A test that uses this fails if the operator logs an exception."""
    cluster = Cluster(monkeypatch)
    yield cluster
    await cluster.tasks.cancel()
    assert [record.exc_text for record in caplog.get_records("call") if record.exc_info] == []
