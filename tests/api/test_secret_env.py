"""Environment variables taken from the user's shell reach a job in a Secret that the job owns."""

import base64
import json

import pytest

from sublet.client import ApiError, Client, Forbidden, SubletError
from tests.command import Sublet
from tests.objects import resource_quota

TOKEN = "hf_$(never)shown"


@pytest.fixture
def account(kubectl, as_account):
    """Makes a kubeconfig with only one role, in the test's namespace."""

    def make(role):
        kubectl("create", "serviceaccount", role)
        kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount={kubectl.namespace}:{role}")
        return as_account(role)

    return make


def owners(kubectl):
    return [[owner["uid"] for owner in each["metadata"]["ownerReferences"]] for each in kubectl.items("secrets")]


def test_the_value_is_in_no_spec_or_output_and_goes_with_the_job(kubectl, account):
    sublet = Sublet(account("edit"), env={"HF_TOKEN": TOKEN})
    words = ["run", "--image=a", "--name=train", "-e", "HF_TOKEN", "-e", "PLAIN=1"]
    dry, real = sublet(*words, "--dry-run", "-ojson"), sublet(*words, "-d", "-oyaml")
    job = kubectl.get("gtj", "train")
    everything = "".join((dry.stdout, dry.stderr, real.stdout, real.stderr, json.dumps(job)))
    assert "never" not in everything
    assert base64.b64encode(TOKEN.encode()).decode() not in everything
    assert json.loads(dry.stdout)["spec"]["env"] == job["spec"]["env"]

    reference = job["spec"]["env"][1]["valueFrom"]["secretKeyRef"]
    assert base64.b64decode(kubectl.get("secret", reference["name"])["data"][reference["key"]]).decode() == TOKEN
    assert "job train already exists" in sublet(*words, code=1).stderr
    assert owners(kubectl) == [[job["metadata"]["uid"]]]
    sublet("delete", "train")
    kubectl.wait("its Secret to be deleted", lambda: not kubectl.items("secrets"))


@pytest.mark.parametrize("role", ["edit", "sublet-submit"])
def test_a_job_that_is_made_again_at_once_gets_a_secret_of_its_own(kubectl, account, role):
    client, variables = Client(kubeconfig=account(role)), []
    for _ in range(3):
        job = client.submit(image="a", name="train", secret_env={"HF_TOKEN": TOKEN})
        assert owners(kubectl) == [[job.manifest["metadata"]["uid"]]]
        variables.append(job.manifest["spec"]["env"])
        job.delete()
    assert variables == variables[:1] * 3


def test_a_secret_that_was_orphaned_is_replaced(kubectl, account):
    client = Client(kubeconfig=account("edit"))
    client.submit(image="a", name="train", secret_env={"HF_TOKEN": TOKEN})
    kubectl("delete", "gtj", "train", "--cascade=orphan")
    job = client.submit(image="a", name="train", secret_env={"HF_TOKEN": TOKEN})
    assert owners(kubectl) == [[job.manifest["metadata"]["uid"]]]


def test_a_failed_submission_leaves_no_secret_and_quotes_no_value(kubectl, account, monkeypatch):
    client = Client(kubeconfig=account("edit"))
    with pytest.raises(SubletError, match="gpuCheck"):
        client.submit(image="a", secret_env={"HF_TOKEN": TOKEN}, spec={"gpuCheck": "Maybe"})

    def lose_the_answer(where, body, *, dry_run=False, create=client.api.create):
        answer = create(where, body, dry_run=dry_run)
        if where.endswith("/secrets") and not dry_run:
            raise ApiError(f"timed out on {body} with {TOKEN}", 504)
        return answer

    monkeypatch.setattr(client.api, "create", lose_the_answer)
    with pytest.raises(ApiError, match=r"'HF_TOKEN': '\(hidden\)'}} with \(hidden\)$"):
        client.submit(image="a", secret_env={"HF_TOKEN": TOKEN})
    kubectl.wait("the Secret to be deleted", lambda: not kubectl.items("secrets"))

    kubectl.apply(resource_quota("none", {"count/secrets": "0"}))
    kubectl.wait("the quota to be counted", lambda: kubectl.status("resourcequota", "none"))
    with pytest.raises(Forbidden, match=r"exceeded quota.*NAME=VALUE"):
        client.submit(image="a", secret_env={"HF_TOKEN": TOKEN})
    assert client.jobs() == []
