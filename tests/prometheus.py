"""A real Prometheus on loopback, and a simulated dcgm-exporter for it to scrape."""

import itertools
import json
import socket
import threading
import urllib.parse
import urllib.request
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

from dev import tools
from dev.supervisor import Supervisor

UTILISATION = "DCGM_FI_DEV_GPU_UTIL"
ENGINE = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"


class Exporter:
    """A simulated dcgm-exporter.

    Prometheus adds `target_labels` to each sample. The default ones include the exporter's own `pod`, so the label for
    a GPU's pod is renamed to `exported_pod`, as it usually is in a real cluster.
    """

    def __init__(self, target_labels=None):
        own = {"namespace": "gpu-operator", "pod": "dcgm-exporter-x7k2p"}
        self.target_labels = own if target_labels is None else target_labels
        self._pods = {}
        self._energy = itertools.count(1)

    def __enter__(self):
        render = self._render

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(OSError):  # Prometheus gave up on this scrape
                    self.send_response(200)
                    self.send_header("Content-Type", "text/plain; version=0.0.4")
                    self.end_headers()
                    self.wfile.write(render().encode())

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def set(self, namespace, pod, *percents, mig=False, frozen=False, without=()):
        """Gives the pod one GPU for each percentage. On MIG the utilisation metric stays at zero."""
        self._pods[namespace, pod] = percents, mig, frozen, without

    def remove(self, namespace, pod):
        del self._pods[namespace, pod]

    def _render(self):
        lines, energy = [], next(self._energy)
        for (namespace, pod), (percents, mig, frozen, without) in self._pods.copy().items():
            for index, percent in enumerate(percents):
                gpu = 0 if mig else index
                labels = {"gpu": gpu, "UUID": f"GPU-{namespace}-{pod}-{gpu}", "namespace": namespace, "pod": pod}
                labels |= {"GPU_I_PROFILE": "1g.10gb", "GPU_I_ID": index + 1} if mig else {}
                text = ",".join(f"{key}={json.dumps(str(value), ensure_ascii=False)}" for key, value in labels.items())
                values = {UTILISATION: 0 if mig else percent, ENGINE: percent / 100, ENERGY: 0 if frozen else energy}
                lines += [f"{metric}{{{text}}} {value}\n" for metric, value in values.items() if metric not in without]
        return "".join(lines)


class PrometheusServer:
    """A real Prometheus. Entering takes about five seconds, as it waits that long before it reads its targets."""

    def __init__(self, directory, *exporters, interval="250ms"):
        self._directory, self._exporters, self._interval = directory, exporters, interval

    def __enter__(self):
        program = tools.prometheus()
        targets = [{"targets": [each.address], "labels": each.target_labels} for each in self._exporters]
        scraping = {"job_name": "dcgm", "scrape_interval": self._interval, "static_configs": targets}
        self._directory.mkdir(parents=True, exist_ok=True)
        (config := self._directory / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [scraping]}))
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        self.url = f"http://{address}"
        self._supervisor = Supervisor(self._directory)
        try:
            options = f"--config.file={config}", f"--storage.tsdb.path={self._directory / 'data'}"
            self._supervisor.start("prometheus", program, *options, f"--web.listen-address={address}")
            self._supervisor.wait_until(self._scraping, "Prometheus to scrape its targets")
        except BaseException:
            self._supervisor.close()
            raise
        return self

    def __exit__(self, *_):
        self._supervisor.close()

    def query(self, text):
        url = f"{self.url}/api/v1/query?{urllib.parse.urlencode({'query': text})}"
        with closing(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60)) as answer:
            return json.load(answer)["data"]["result"]

    def _scraping(self):
        with suppress(OSError):
            return len(self.query("up == 1")) == len(self._exporters)
