"""The five steps of the demo. Each step describes what is happening, and checks that it is true."""

import json
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from dev.console import DevError
from dev.demo.kubectl import Json, Kubectl
from dev.demo.notebook import Notebook, gpus_of
from dev.paths import ROOT
from sublet.api.base import parse_duration

EXAMPLES = ROOT / "manifests" / "examples"
JOB = "pytorch-images"
TARGET_ACCURACY = 0.95

_COMPUTE = """
import numpy as np, pandas as pd
samples = np.random.default_rng().normal(size=(1000, 3))  # unseeded: running this cell again would not give the same
table = pd.DataFrame(samples, columns=list("xyz"))
def summary():
    return f"{len(table)} rows, sum {samples.sum():.9f}, mean of x {table.x.mean():.9f}"
"""
_LONG_CELL = "import os, time\nwhile not os.path.exists('/dev/shm/enough'): time.sleep(0.2)"


@dataclass
class Story:
    kubectl: Kubectl
    say: Callable[[str], None] = print
    summary: str = ""
    accuracy: float = 0

    def tell(self) -> None:
        self._a_notebook_holds_gpus()
        self._a_job_waits()
        self._the_notebook_lends()
        self._the_job_trains()
        self._the_gpus_come_back()

    @property
    def _notebook(self) -> Notebook:
        return Notebook(self.kubectl)

    def _a_notebook_holds_gpus(self) -> None:
        self.say("\n1. A researcher opens a Jupyter notebook.")
        self._apply("quota.yaml", "notebook.yaml")
        pod = self.kubectl.wait("the notebook to start", self._notebook.pod)
        total = sum(int(node["status"]["allocatable"]["nvidia.com/gpu"]) for node in self.kubectl.items("nodes"))
        _check((gpus_of(pod), total) == (2, 4), f"the notebook has {gpus_of(pod)} of {total} GPUs, not 2 of 4")
        self._note(f"lab-0 runs on {pod['spec']['nodeName']} and holds {gpus_of(pod)} of the cluster's {total} GPUs.")
        self.summary = self._notebook.run(f"{_COMPUTE}\nprint(summary())")
        self._note(f"It computes an array, a data frame and a function: {self.summary}")

    def _a_job_waits(self) -> None:
        self.say("\n2. While a long cell runs, a colleague submits a job that needs all 4 GPUs.")
        self._notebook.start(_LONG_CELL)
        self._apply(f"{JOB}.yaml")
        blamed = "notebook lab-0 holds 2 and is running a cell"
        self.kubectl.wait("the job to name the notebook", lambda: blamed in self._job().get("message", ""), 60)
        self._note(f"The job is {self._job()['phase']}: {self._job()['message']}")
        idle_after = self.kubectl.get("nbq", "notebooks")["spec"]["idleAfter"]
        until = datetime.now(UTC) + parse_duration(idle_after) + timedelta(seconds=3)

        def still_queued_at_the_end() -> bool:
            _check(
                self._job()["phase"] == "Queued" and not self.kubectl.items("gpuloans"), "a busy notebook was touched"
            )
            return datetime.now(UTC) > until

        self.kubectl.wait("idleAfter to pass", still_queued_at_the_end)
        self._note(f"The cell has printed nothing for longer than idleAfter ({idle_after}), and is left alone.")

    def _the_notebook_lends(self) -> None:
        self.say("\n3. The cell ends, and the researcher goes to lunch.")
        self.kubectl("exec", "lab-0", "--", "touch", "/dev/shm/enough")
        self._note("Once the notebook is idle, Sublet saves its variables and restarts it without GPUs.")
        self._expect_notebook("Lent", gpus=0)

    def _the_job_trains(self) -> None:
        self.say("\n4. The job trains a CNN on handwritten digits.")
        self.kubectl.wait("the job to end", lambda: self._job()["phase"] in ("Succeeded", "Failed"), 600)
        status = self._job()
        _check(status["phase"] == "Succeeded", f"the job failed: {status['message']}")
        workers = self.kubectl.items("pods", f"sublet.dev/job={JOB}")
        nodes = sorted({pod["spec"]["nodeName"] for pod in workers})
        log = self.kubectl("logs", "--tail=-1", "-l", f"sublet.dev/job={JOB},sublet.dev/worker=0")
        last = [line for line in log.splitlines() if '"accuracy"' in line][-1]
        result = json.loads(last[last.index("{") :])
        self.accuracy = result["accuracy"]
        self._note(
            f"{result['worldSize']} ranks on {' and '.join(nodes)} reached {self.accuracy:.1%} held-out accuracy."
        )
        _check(result["worldSize"] == 4 and len(nodes) == 2, "it did not train with four ranks on two nodes")
        _check(result["weightsIdentical"], "the ranks' weights differ")
        _check(self.accuracy >= TARGET_ACCURACY, f"the accuracy is below {TARGET_ACCURACY:.0%}")
        gpus = status["gpus"]
        self._note(
            f"These GPUs are simulated, so it trained on the {result['device']}, and its status says so:"
            f" {gpus['allocated']} allocated, {gpus['visible']} visible."
        )

    def _the_gpus_come_back(self) -> None:
        self.say("\n5. The GPUs are free again, so Sublet gives them back.")
        self._expect_notebook("Kept", gpus=2)

    def _expect_notebook(self, step: str, gpus: int) -> None:
        def arrived() -> Json | None:
            # A missing GpuLoan counts as `Kept`, because Sublet deletes it a while after the loan ends.
            at = self.kubectl.status("gpuloan", "statefulset-lab-0").get("step", "Kept")
            pod = self._notebook.pod()
            return pod if at == step and pod and gpus_of(pod) == gpus else None

        self.kubectl.wait(f"the notebook to come back with {gpus} GPUs", arrived)
        *notice, summary = self._notebook.run("print(summary())").splitlines()
        self._note(f"lab-0 is back with {gpus} GPUs. The researcher's next cell prints:")
        for line in (*notice, summary):
            self._note(line, indent="   | ")
        _check(summary == self.summary, f"its variables have changed from: {self.summary}")
        self._note("Those are the same variables.")

    def _apply(self, *files: str) -> None:
        for name in files:
            self.say(f"   $ kubectl apply -f {(EXAMPLES / name).relative_to(ROOT)}")
            self.kubectl("apply", "-f", EXAMPLES / name)

    def _job(self) -> Json:
        return self.kubectl.status("gtj", JOB)

    def _note(self, text: str, indent: str = "   ") -> None:
        self.say(textwrap.fill(text, 110, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False))


def _check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise DevError(f"The demo failed: {otherwise}.")
