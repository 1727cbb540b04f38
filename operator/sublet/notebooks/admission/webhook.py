"""Answers the API server's admission reviews. It sizes and gates new notebook pods, and refuses none."""

import base64
import json

from sublet.api import GpuLoan
from sublet.api.base import Json
from sublet.api.names import ANSWERED_ANNOTATION, TRIAL_ANNOTATION
from sublet.cluster.client import Client
from sublet.cluster.parsing import read
from sublet.cluster.pod import Pod
from sublet.notebooks.admission.grants import Grant, Grants
from sublet.notebooks.admission.pod_patch import carry_over_settings, patch_for
from sublet.snapshot.requirements import gpus_of

_MAX_DIGITS = 6


async def review(grants: Grants, body: Json) -> Json:
    request = body["request"]
    response: Json = {"allowed": True}
    if operations := await _operations(grants, request):
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(operations).encode()).decode()}
    return answer(request, response)


def answer(request: Json, response: Json) -> Json:
    response = {"uid": request["uid"]} | response
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


async def _operations(grants: Grants, request: Json) -> list[Json]:
    if request["kind"]["kind"] == GpuLoan.KIND:
        stamp = {"op": "add", "path": "/metadata/annotations", "value": {ANSWERED_ANNOTATION: "true"}}
        return [stamp] if request.get("dryRun") else []
    raw = request["object"] | {"metadata": request["object"]["metadata"] | {"namespace": request["namespace"]}}
    pod = read(Pod, raw)
    raw, carried_over = carry_over_settings(raw, grants.settings_for(pod))
    pod = read(Pod, raw) if carried_over else pod
    if request.get("dryRun"):
        grant = _dry_run_grant(pod) or grants.decide(pod)
    else:
        grant = await grants.admit(pod, request["uid"])
    return carried_over + patch_for(raw, pod, grant) if grant else []


def _dry_run_grant(pod: Pod) -> Grant | None:
    """Returns the grant that a dry run asks for in an annotation. Anybody may ask, since a dry run creates nothing."""
    resource, _, gpus = pod.metadata.annotations.get(TRIAL_ANNOTATION, "").partition("=")
    if not gpus.isdecimal() or len(gpus) > _MAX_DIGITS:
        return None
    requested = gpus_of(pod.spec, resource)
    return Grant(resource, requested, min(requested, int(gpus)), gate=not pod.spec.node_name, has_quota=True)


async def reaches(client: Client, namespace: str) -> bool:
    """Whether the API server calls the webhook for a namespace.

    The webhook's failurePolicy is Ignore, so the only way to tell is a dry run of a GpuLoan, which the webhook
    annotates.
    """
    spec = {"ownerKind": "", "ownerName": "", "gpuResource": ""}
    outcome = await client.create(
        GpuLoan, namespace, {"metadata": {"name": "webhook-trial"}, "spec": spec}, dry_run=True
    )
    return ANSWERED_ANNOTATION in outcome["metadata"].get("annotations", {})
