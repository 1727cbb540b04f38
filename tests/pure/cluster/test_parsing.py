import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublet.api import GpuTrainingJob
from sublet.api.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_VALUES
from sublet.cluster.parsing import loads, read
from sublet.cluster.pod import Pod
from sublet.snapshot.requirements import gpus_of
from tests.objects import GPU, job, pod

TEXT = st.text('[]{}"\\,é\n', max_size=6)
JSON = st.recursive(
    TEXT | st.integers(-9, 9), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8
)


def nested(depth, value=1):
    for _ in range(depth):
        value = {"a": value}
    return value


@settings(derandomize=True, deadline=None, max_examples=60)
@given(JSON, st.sampled_from([300, 9000]), st.sampled_from([("[", "]"), ('{"a":', "}"), ('[{"]":', "}]")]))
def test_a_deep_value_leaves_its_neighbours_whole(value, depth, brackets):
    text = json.dumps(value)
    before, _, after = loads(f"[{text},{brackets[0] * depth}{text}{brackets[1] * depth},{text}]".encode())
    assert before == after == value


@pytest.mark.parametrize("text", [b"", b"[" * 5000, b"]" * 5000 + b"[" * 5000, b'"' + b'\\"' * 100_000, b"\xff"])
def test_what_is_not_json_is_a_value_error(text):
    with pytest.raises(ValueError):  # noqa: PT011 - the messages are the parsers' own
        loads(text)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"template": nested(MAX_DEPTH + 1)}, "spec.template: is nested more than 32 levels deep"),
        ({"env": [{"name": "A", "valueFrom": nested(5000)}]}, "spec.env: is nested more than 32 levels deep"),
        ({"args": [""] * MAX_VALUES}, "spec.args: takes the spec past 20,000 values"),
        ({"args": ["x" * MAX_CHARACTERS]}, "spec.args: takes the spec past 1,048,576 characters"),
    ],
)
def test_a_job_past_a_limit_is_kept_without_that_field(spec, message):
    kept = read(GpuTrainingJob, job(workers=3, **spec))
    assert kept.excess.startswith(message)
    assert kept.spec == read(GpuTrainingJob, job(workers=3)).spec


def test_a_job_within_the_limits_is_whole():
    raw = job(template=nested(MAX_DEPTH), args=["x" * 50] * (MAX_VALUES - 100))
    assert read(GpuTrainingJob, raw) == GpuTrainingJob.model_validate(raw)


def test_a_pod_holds_its_gpus_whatever_cannot_be_read(caplog):
    status = {"phase": "Running", "containerStatuses": [{"name": "a", "state": {"running": {"startedAt": "s3cret"}}}]}
    kept = read(Pod, pod("odd", {GPU: 2}, nodeName="node1", tolerations=[{"key": ["s3cret"]}]) | {"status": status})
    assert (gpus_of(kept.spec, GPU), kept.spec.node_name, kept.status.phase) == (2, "node1", "Running")
    assert "spec.tolerations, status.containerStatuses of Pod /odd" in caplog.text
    assert "s3cret" not in caplog.text
