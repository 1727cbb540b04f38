"""Jobs that can never run, a namespace whose webhook hangs, and a notebook that never answers."""

from collections.abc import Iterator
from functools import reduce

from dev.bench.soak.admin import add_notebook_quota
from dev.bench.soak.containers import MISSING_CONFIG_MAP, MISSING_IMAGE
from dev.bench.soak.notebook_users import notebook_owner
from dev.bench.soak.researchers import training_job
from dev.bench.soak.run import Run, until
from dev.demo.kubectl import Json
from dev.faults.history import EXPECTATION_LABEL, LACKS_CODE, LACKS_IMAGE, NEVER_ANSWERS, NEVER_STARTS
from sublet.api import GpuTrainingJob
from sublet.cluster.client import ApiError
from sublet.cluster.kinds import ResourceQuota, StatefulSet, WebhookConfiguration

_CARELESS, _OVER_QUOTA, _HUNG = "team-careless", "team-over-quota", "team-hung"
_EXPECTATIONS = {"missing image": LACKS_IMAGE, "missing code": LACKS_CODE}


async def set_up(run: Run) -> None:
    await run.rig.add_namespaces([_CARELESS, _OVER_QUOTA, _HUNG])
    await run.create(ResourceQuota, _OVER_QUOTA, {"metadata": {"name": "limits"}, "spec": {"hard": {"count/pods": 1}}})
    webhook = {
        "name": "injector.example.com",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": f"https://127.0.0.1:{run.silent_port}/"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": _HUNG}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
    }
    await run.create(WebhookConfiguration, "", {"metadata": {"name": "injector"}, "webhooks": [webhook]})
    await add_notebook_quota(run, _CARELESS)
    owner = notebook_owner("lab-mute", {EXPECTATION_LABEL: NEVER_ANSWERS}, {"image": "other"}, run.silent_port)
    owner["spec"]["template"]["metadata"]["annotations"] = {"sublet.dev/keep-until": "next Tuesday"}
    await run.create(StatefulSet, _CARELESS, owner)


async def submit(run: Run) -> None:
    """Submits the bad jobs at a high priority, so Sublet would disturb others if it believed that they could start."""
    dice, jobs, bad = run.dice("bad objects"), [], list(_bad_jobs())
    for number, (kind, namespace, spec) in enumerate(dice.sample(bad, len(bad))):
        await run.pause(dice.uniform(0, 3))
        spec = {"workers": 2, "gpusPerWorker": 4, "priorityClassName": "high", "startupDeadlineSeconds": 900} | spec
        body = training_job(f"bad-{number}", 1, None, **spec)
        body["metadata"]["labels"] = {EXPECTATION_LABEL: _EXPECTATIONS.get(kind, NEVER_STARTS)}
        try:
            jobs.append(await run.create(GpuTrainingJob, namespace, body))
        except ApiError as error:
            if error.status not in (400, 422):  # It is also fine if the CRD's validation rejects the job.
                raise
        run.history.note("bad job", kind=kind)
    await until(lambda: run.closing)
    for job in jobs:
        await run.delete(GpuTrainingJob, job)


def _bad_jobs() -> Iterator[tuple[str, str, Json]]:
    deep = reduce(lambda inner, _: {"a": inner}, range(300), dict[str, object]())
    yield "missing image", _CARELESS, {"image": MISSING_IMAGE}
    yield "missing claim", _CARELESS, {"checkpoint": {"claimName": "nowhere"}}
    yield "missing code", _CARELESS, {"code": {"configMapName": MISSING_CONFIG_MAP}, "command": ["python", "train.py"]}
    yield "unknown priority", _CARELESS, {"priorityClassName": "nowhere"}
    yield "too large", _CARELESS, {"workers": 200, "gpusPerWorker": 8}
    yield "invalid variable", _CARELESS, {"env": [{"name": "A=B", "value": ""}]}
    yield "deep template", _CARELESS, {"template": {"spec": {"containers": [{"name": "trainer"}], "extra": deep}}}
    yield "over its quota", _OVER_QUOTA, {}
    for gpus in range(12):
        yield "hung webhook", _HUNG, {"workers": 1 + gpus // 8, "gpusPerWorker": 1 + gpus % 8}
