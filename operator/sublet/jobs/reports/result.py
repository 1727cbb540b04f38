"""The JSON object that worker 0 leaves for `status.result`. It comes from a user's container, so it is not trusted."""

import math

from pydantic_core import from_json

from sublet.api import GpuTrainingJob
from sublet.api.base import Json
from sublet.api.names import TRAINER_CONTAINER
from sublet.cluster.pod import Pod
from sublet.jobs.builder.pods import has_launcher
from sublet.jobs.reports.fetch import final_report
from sublet.launcher.delivery import MAX_RESULT_BYTES

_MAX_DEPTH = 8


def result_of(job: GpuTrainingJob, pod: Pod) -> tuple[Json | None, str]:
    """Returns a finished worker's result, or else a sentence for the job's message that says what is wrong with it."""
    ending = pod.state_of(TRAINER_CONTAINER).terminated
    text = ending.message if ending else ""
    if has_launcher(job) and (job.framework != "plain" or final_report(pod)):
        text = text.partition("\n")[2]  # The first line is the launcher's report.
    try:
        return _parse(text), ""
    except ValueError as error:
        return None, f"status.result is not set, because what worker 0 wrote to $SUBLET_RESULT_FILE {error}"


def _parse(text: str) -> Json | None:
    content = text.encode(errors="replace")
    if len(content) > MAX_RESULT_BYTES:
        raise ValueError(f"is longer than {MAX_RESULT_BYTES} bytes")
    if not content.strip():
        return None
    try:
        result = from_json(content)
    except ValueError as error:
        raise ValueError(f"is not JSON: {error}") from error
    if not isinstance(result, dict):
        raise ValueError("is not a JSON object")
    _require_storable(result, depth=1)
    return result


def _require_storable(value: object, depth: int) -> None:
    """Rejects a value that the API server would refuse, because the job could then never be marked as finished."""
    if isinstance(value, dict | list):
        if depth > _MAX_DEPTH:
            raise ValueError(f"is nested more than {_MAX_DEPTH} deep")
        for item in value.values() if isinstance(value, dict) else value:
            _require_storable(item, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"holds {value}, which JSON cannot express")
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError("holds an integer of more than 64 bits")
