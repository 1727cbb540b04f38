"""Checks that each notebook can be probed and could lend, from what the operator reports in the quotas' statuses."""

from collections import defaultdict

from sublet.api.quota import QuotaSpec
from sublet.api.reasons import Reason
from sublet.client.notebook import list_notebooks
from sublet.doctor.context import Context, Results
from sublet.planner.constraints import gpus_in
from sublet.text import count, some
from sublet.views.summaries import summarize_pod

# These usually pass by themselves, so they are not faults.
_TEMPORARY = (Reason.NOT_PROBED, Reason.NOT_RUNNING)
# These keep an idle notebook from lending, and are as they should be.
_INTENDED = (Reason.KEPT, Reason.NO_GPUS)


def each_notebook(context: Context) -> Results:
    notebooks = list(list_notebooks(context.client, context.namespace))
    probed = 0
    for notebook in notebooks:
        row, name = notebook.status, f"{notebook.namespace}/{notebook.name}"
        reason = Reason.lookup(row.reason)
        cure = reason.cure if reason else f"see `sublet why {notebook.name} -n {notebook.namespace}`"
        if row.phase == "Unknown":
            yield "warning" if reason in _TEMPORARY else "fault", f"{name} {row.message}", cure
            continue
        probed += row.phase not in ("Waiting", "Stopped")
        if row.idle_but_blocked and reason not in _INTENDED:
            yield "warning", f"{name} {row.message}", cure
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
