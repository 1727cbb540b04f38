"""The client uses the API server's clock, however far the local clock is from it."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sublet.api import names
from tests.pure.client.test_command import config_for

THERE = datetime(2001, 2, 3, 12, tzinfo=UTC)
AN_HOUR_AGO = (THERE - timedelta(hours=1, seconds=5)).isoformat()
METADATA = {"name": "lab", "namespace": "default", "uid": "1", "creationTimestamp": AN_HOUR_AGO}
ROW = {"name": "lab", "phase": "Active", "gpusRequested": 1, "gpusHeld": 1}
ACCOUNT = {"gpuResource": "a/gpu", "gpus": {"training": 1}}
LISTS = {
    "gputrainingjobs": [{"metadata": METADATA, "spec": {"workers": 1, "gpusPerWorker": 1, "gpuResource": "a/gpu"}}],
    "notebookgpuquotas": [{"metadata": METADATA, "status": {"notebooks": [ROW]}}],
    "gpuusages": [{"spec": {"month": "2001-02"}, "status": {"asOf": AN_HOUR_AGO, "accounts": [ACCOUNT]}}],
}


class Cluster(BaseHTTPRequestHandler):
    def do_GET(self):
        plural = self.path.partition("?")[0].rpartition("/")[2]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"metadata": {}, "items": LISTS.get(plural, [])}).encode())

    def do_PATCH(self):
        self.server.patch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()

    def date_time_string(self, timestamp=None):
        return super().date_time_string(THERE.timestamp())


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Cluster) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_pins_ages_and_hours_are_by_the_clusters_clock(server, tmp_path):
    sublet = config_for(tmp_path, f"http://127.0.0.1:{server.server_port}")
    sublet("keep", "lab", "--for", "30m")
    assert server.patch["metadata"]["annotations"][names.KEEP_ANNOTATION].startswith("2001-02-03T12:30:")
    assert dict(zip(*sublet.rows("jobs"), strict=True))["AGE"] == "60m"
    assert sublet.json("usage")["items"][0]["hours"]["training"] == pytest.approx(1, abs=0.02)
