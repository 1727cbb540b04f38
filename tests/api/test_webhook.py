"""The webhook as the install's own manifests configure it: behind a Service, with no API server flags."""

import base64
import http.client
import json
import socket
import ssl

import pytest
import yaml

from dev.generate import INSTALL
from tests.objects import GPU, pod, quota

CONFIGURATION = "mutatingwebhookconfiguration", "sublet"
SERVICE = "sublet.sublet-system.svc"


@pytest.fixture
def installed(operator):
    """Installs the real webhook configuration.

    No pod runs here, so the Service is made an alias for localhost, at the port of the operator's process.
    """
    (document,) = [each for each in yaml.safe_load_all(INSTALL.read_text()) if each.get("webhooks")]
    document["webhooks"][0]["clientConfig"]["service"]["port"] = operator.webhook_port
    alias = {"spec": {"type": "ExternalName", "externalName": "localhost"}}
    operator.kubectl("patch", "service", "sublet", "--type=merge", "-p", json.dumps(alias))
    operator.kubectl("delete", *CONFIGURATION)
    operator.kubectl.apply(document)
    operator.reconfigure()
    yield document
    operator.kubectl("delete", *CONFIGURATION)
    operator.kubectl("delete", "service", "sublet")
    operator.install(INSTALL.read_text())
    operator.reconfigure()


def post(operator, path, body):
    bundle = operator.kubectl.get(*CONFIGURATION)["webhooks"][0]["clientConfig"]["caBundle"]
    context = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
    connection = http.client.HTTPConnection(SERVICE)
    plain = socket.create_connection(("127.0.0.1", operator.webhook_port))
    with context.wrap_socket(plain, server_hostname=SERVICE) as connection.sock:
        connection.request("POST", path, json.dumps(body))
        return connection.getresponse().status


def test_only_the_api_server_is_answered_and_an_upgrade_keeps_the_path(kubectl, operator, installed):
    notebook = pod("lab", {GPU: 2}, {"sublet.dev/notebook": "true"})

    def sized():
        made = json.loads(kubectl("create", "--dry-run=server", "-ojson", "-f-", stdin=json.dumps(notebook)))
        return made["spec"]["containers"][0]["resources"]["limits"][GPU] == "1"

    def path():
        return kubectl.get(*CONFIGURATION)["webhooks"][0]["clientConfig"]["service"]["path"]

    kubectl.apply(quota(maxGpusPerNotebook=1))
    kubectl.wait("the webhook to size a pod", sized, 60)
    secret = path()
    review = {"request": {"uid": "1", "kind": {"kind": "Pod"}, "namespace": kubectl.namespace, "object": notebook}}
    answers = [post(operator, each, review) for each in ("/", "/mutate", f"/mutate/{'0' * 32}", secret)]
    assert answers == [403, 403, 403, 200]

    operator.kubectl.apply(installed)
    assert (path(), sized()) == (secret, True)
    assert secret not in operator.log.read_text()
    viewer = "--as=system:serviceaccount:default:default"
    assert "mutatingwebhook" not in kubectl("auth", "can-i", "--list", viewer)
