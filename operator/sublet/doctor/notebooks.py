"""Checks that each notebook can be probed and could lend, from what the operator reports in the quotas' statuses."""

from collections import defaultdict

from sublet.api.quota import QuotaSpec
from sublet.client.notebook import list_notebooks
from sublet.doctor.context import Context, Results
from sublet.planner.constraints import gpus_in
from sublet.text import count, some
from sublet.views.summaries import summarize_pod

_CURES = {
    "does not accept connections": "make Jupyter listen on 0.0.0.0, on the container's first port, or else on 8888",
    "in time": "let the operator's namespace through the NetworkPolicies in front of the notebook",
    "token": "put Jupyter's token in the container's JUPYTER_TOKEN, in place of a password",
    "host's network": "remove hostNetwork from its pod",
    "is not running": "see `kubectl describe pod`",
}
_OTHERWISE = "check that the container's first port is Jupyter's, and that NB_PREFIX is its base URL"


def each_notebook(context: Context) -> Results:
    notebooks = list(list_notebooks(context.api, context.namespace))
    probed = 0
    for notebook in notebooks:
        row, name = notebook.status, f"{notebook.namespace}/{notebook.name}"
        problem, _, cure = row.message.partition("; ")
        if row.phase == "Unknown":
            cure = cure or next((cure for sign, cure in _CURES.items() if sign in problem), _OTHERWISE)
            if "not been probed yet" in problem:
                yield "warning", f"{name} {problem}", "ask again in a minute"
            else:
                yield "warning" if problem == "is not running" else "fault", f"{name} {problem}", cure
            continue
        probed += row.phase not in ("Waiting", "Stopped")
        if problem.startswith("is idle, but") and not ("pinned" in problem or "it has no GPUs" in problem):
            yield "warning", f"{name} {problem}", cure or f"see `sublet why {notebook.name} -n {notebook.namespace}`"
    if probed or not notebooks:
        yield "ok", f"{count(probed, 'notebook')} can be probed" if probed else "no quota lists any", ""

    managed = {notebook.namespace for notebook in notebooks}
    left_out, usual = defaultdict(list), QuotaSpec()
    for raw in context.pods:
        pod = summarize_pod(raw)
        is_notebook = usual.selects(raw["metadata"].get("labels", {}))
        if pod and is_notebook and gpus_in(pod.resources) and pod.namespace not in managed:
            left_out[pod.namespace].append(pod.name)
    for namespace, found in sorted(left_out.items()):
        cure = f"run `kubectl -n {namespace} apply -f manifests/examples/quota.yaml`, or widen its quota's selector"
        yield "warning", f"no quota in {namespace} manages {some(found, 3, ', ')}, whose GPUs are never lent", cure
