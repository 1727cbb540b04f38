"""Deletes jobs, and then what they have kept."""

import json
import logging
import time
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING

from sublet.api import GpuTrainingJob, names
from sublet.client._helper_pod import HelperPod
from sublet.client._kube.http import path, path_of
from sublet.client.errors import NotFound, SubletError

if TYPE_CHECKING:
    from sublet.client.client import Client
    from sublet.client.job import Job

_STOP_SECONDS = 120


def delete_jobs(client: "Client", handles: list["Job"]) -> None:
    by_claim = defaultdict(list)
    for handle in handles:
        job = GpuTrainingJob.model_validate(handle.manifest)
        with suppress(NotFound):
            client.api.delete(path_of(GpuTrainingJob, job.namespace, job.name), job.uid)
        if job.spec.output:
            by_claim[job.namespace, job.spec.output.claim_name].append(job)
    for (namespace, claim), jobs in by_claim.items():
        try:
            with suppress(NotFound):  # The claim has gone, and the files with it.
                _remove_output(client, namespace, claim, jobs)
        except SubletError as error:
            logging.getLogger("sublet").warning("the logs and files stay in the claim %s: %s", claim, error)


def _remove_output(client: "Client", namespace: str, claim: str, jobs: list[GpuTrainingJob]) -> None:
    uids, deadline = {job.uid for job in jobs}, time.monotonic() + _STOP_SECONDS
    running = {"labelSelector": names.OUTPUT_CLAIM_LABEL, "fieldSelector": "status.phase=Running"}
    # Workers go on writing until they have stopped.
    while time.monotonic() < deadline and any(
        owner["uid"] in uids
        for pod in client.api.items(path("v1", "pods", namespace), running)
        for owner in pod["metadata"].get("ownerReferences", ())
    ):
        time.sleep(0.5)
    # Jobs can be given one folder, and then share the code in it.
    others = (GpuTrainingJob.model_validate(each) for each in client.api.items(path_of(GpuTrainingJob, namespace)))
    needed = {(job.output_folder, job.spec.code.sha256) for job in others if job.spec.code and job.uid not in uids}
    codes = [(job, job.spec.code.sha256 if job.spec.code else None) for job in jobs]
    listed = [
        (job.output_folder, job.uid, None if (job.output_folder, code) in needed else code) for job, code in codes
    ]
    with HelperPod(client, namespace, claim) as helper:
        helper.run("forget", lambda stream: stream.write(json.dumps(listed).encode() + b"\n"), path=".")
