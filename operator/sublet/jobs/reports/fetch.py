"""Reads the launchers' reports of GPUs, failures and checkpoints. They come from users, and are not trusted."""

import aiohttp
from pydantic import Field, ValidationError
from yarl import URL

from sublet.api.base import INT32_MAX, Model
from sublet.api.names import TRAINER_CONTAINER
from sublet.bounded_http import read_body
from sublet.cluster.pod import Pod
from sublet.launcher.delivery import REPORT_PORT

_TIMEOUT = aiohttp.ClientTimeout(total=3)
_MAX_BYTES = 8192


class Problem(Model):
    reason: str = Field(pattern=r"^[A-Za-z]{1,64}$")
    message: str


class ProcessFailure(Model):
    time: float
    output: str = ""


class ReportedCheckpoint(Model):
    number: int = Field(ge=1)
    age: float = Field(ge=0, le=INT32_MAX)
    """How many seconds ago it was seen."""
    on_stop: bool = False


class Report(Model):
    sublet: int
    visible: int | None = Field(None, ge=0, le=1024)
    used: int | None = Field(None, ge=0, le=1024)
    problem: Problem | None = None
    refused: bool = False
    """`gpuCheck: Fail` stopped the worker before its command ran."""
    invalid: bool = False
    """The command would have split the gang, so the launcher stopped it. The failure's output has the cure."""
    failure: ProcessFailure | None = None
    checkpoint: ReportedCheckpoint | None = None


def final_report(pod: Pod) -> Report | None:
    """The launcher leaves its last report as the first line of the container's termination message."""
    terminated = pod.state_of(TRAINER_CONTAINER).terminated
    return _parse(terminated.message.partition("\n")[0]) if terminated else None


async def fetch_report(session: aiohttp.ClientSession, pod: Pod) -> Report | None:
    """Asks a running worker for its report. Workers have no API credentials, so they cannot publish it themselves."""
    if not pod.status.pod_ip or pod.spec.host_network:
        return None
    url = URL.build(scheme="http", host=pod.status.pod_ip, port=REPORT_PORT, path="/report")
    try:
        async with session.get(url, timeout=_TIMEOUT, allow_redirects=False) as response:
            return _parse(await read_body(response, _MAX_BYTES, aiohttp.ClientPayloadError("the report is too long")))
    except (aiohttp.ClientError, TimeoutError):
        return None


def _parse(text: str | bytes) -> Report | None:
    try:
        return Report.model_validate_json(text)
    except ValidationError:
        return None
