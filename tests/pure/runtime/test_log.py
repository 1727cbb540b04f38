import logging

import pytest
from pydantic import ValidationError

from sublet.api.job import Failure
from sublet.cluster.client import ApiError
from sublet.cluster.kinds import Event
from sublet.cluster.pod import Pod


async def test_a_workers_output_reaches_its_job_and_not_the_log(world, caplog):
    caplog.set_level(logging.DEBUG)
    world.submit(backoffLimit=0)
    await world.start()
    refused = set()

    async def refuse_once(verb, kind, namespace, body):
        if "s3cret" in str(body) and kind not in refused:
            refused.add(kind)
            raise ApiError(f"{kind.KIND} is invalid: message: Invalid value: {body}", 422)

    world.admit = refuse_once
    (pod,) = world.cache.pods
    ending = {"name": "trainer", "state": {"terminated": {"exitCode": 1, "message": "the token is s3cret"}}}
    status = {"phase": "Failed", "containerStatuses": [ending]}
    world.put(Pod, "team", world.objects[Pod, "team", pod.name] | {"status": status})
    await world.until(lambda: Event in refused)
    assert "s3cret" in world.status().message
    assert "team/train: BackoffLimitExceeded" in caplog.text
    assert "s3cret" not in caplog.text


def test_a_models_error_does_not_quote_its_input():
    with pytest.raises(ValidationError) as raised:
        Failure.model_validate({"output": "s3cret"})
    assert "s3cret" not in str(raised.value)
