"""A job does not wait for another that will never run."""

import pytest

from sublet import clock
from sublet.api import GpuTrainingJob
from sublet.cluster.kinds import PersistentVolume, PersistentVolumeClaim


async def test_a_job_fails_when_the_one_before_it_is_deleted_in_the_foreground(world):
    world.submit("first", suspend=True)
    world.submit("second", after=["first"])
    await world.until(lambda: world.status("second").reason == "WaitingForJobs")
    first = world.objects[GpuTrainingJob, "team", "first"]
    deleting = first["metadata"] | {"deletionTimestamp": clock.now().isoformat()}
    world.put(GpuTrainingJob, "team", first | {"metadata": deleting})
    await world.run()
    world.remove(GpuTrainingJob, "team", "first")
    await world.run()
    assert world.status("second").reason == "DependencyFailed"


@pytest.mark.parametrize(
    "shared", [{"concurrency": {"group": "sweep", "max": 1}}, {"checkpoint": {"claimName": "runs", "subPath": "a"}}]
)
async def test_a_job_whose_device_class_is_unusable_holds_up_neither_its_group_nor_its_folder(world, shared):
    claim = {"spec": {"accessModes": ["ReadWriteMany"], "volumeName": "runs"}, "status": {"phase": "Bound"}}
    world.put(PersistentVolumeClaim, "team", {"metadata": {"name": "runs"}} | claim)
    world.put(PersistentVolume, "", {"metadata": {"name": "runs"}})
    world.submit("first", gpuDeviceClass="gpu.example.com", **shared)
    await world.until(lambda: world.status("first").reason == "DeviceClassUnusable")
    world.submit("second", **shared)
    await world.run()
    assert world.status("second").phase == "Starting", world.status("second").message
