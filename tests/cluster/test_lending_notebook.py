"""examples/notebooks/lend-and-claim.ipynb, run a cell at a time in a stock JupyterLab."""

import re

import nbformat
import pytest

from dev.demo.notebook import Notebook
from dev.paths import ROOT
from tests.cluster.notebooks import lab, until_notebook
from tests.objects import quota

# The cells whose text tells the reader to wait, each with the phase and the number of GPUs to wait for.
WAITS = {"wait-until-lent": ("Lent", 0), "wait-until-back": ("Active", 2)}


@pytest.mark.slow
def test_it_lends_and_claims_and_keeps_the_work_of_both_halves(kubectl):
    kubectl.apply(quota(idleAfter="1h"), *lab())
    pods, printed = [until_notebook(kubectl, "Active")], {}
    for cell in nbformat.read(ROOT / "examples/notebooks/lend-and-claim.ipynb", as_version=4).cells:
        if cell.id in WAITS:
            pods.append(until_notebook(kubectl, *WAITS[cell.id]))
        elif cell.cell_type == "code":
            printed[cell.id] = Notebook(kubectl).run(cell.source)

    assert len({pod["metadata"]["uid"] for pod in pods}) == 3
    first, restored, changed, last = re.findall(r"fingerprint (\w+)", "\n".join(printed.values()))
    assert first == restored != changed == last
    assert "has 2 of its 2 GPUs" in printed["status"]
    assert "Asked to keep" in printed["keep"]
    assert "You offered" in printed["while-lent"]
