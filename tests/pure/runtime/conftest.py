import pytest

from tests.pure.runtime.world import new_world


@pytest.fixture
async def world(caplog):
    """A world with one node of two GPUs. The test fails if the operator logs an exception."""
    async with new_world("minRunTime: 0s") as world:
        world.node()
        yield world
    assert [record.exc_text for record in caplog.get_records("call") if record.exc_info] == []
