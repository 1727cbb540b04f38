"""The tutorial's own commands, run by somebody who has only the role `edit` in one namespace."""

import os
import re
import subprocess
import zipfile

from dev.paths import ROOT
from tests.command import INSTALLED


def test_the_tutorial_leads_from_data_to_a_model_on_disk(researcher, kubectl, tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    script = re.sub(r"(?m)^(.*?) +# fails$", r"\1 && exit 9", "".join(blocks))
    assert "kubectl" not in script
    assert "yaml" not in script
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sublet").symlink_to(INSTALLED)
    variables = {
        "HOME": str(tmp_path),
        "KUBECONFIG": str(researcher.kubeconfig),
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
    }
    done = subprocess.run(
        ["bash", "-exc", script],
        cwd=ROOT,
        env=variables,
        text=True,
        input="",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    print(done.stdout)
    assert done.returncode == 0
    accuracies = dict(re.findall(r"(?m)^(\S+) +Succeeded +\S+ +\S+ +([\d.]+) +--lr", done.stdout))
    assert float(accuracies["lr-0"]) < 0.8 < 0.9 < min(float(accuracies["lr-1"]), float(accuracies["wide"]))
    assert "FileNotFoundError" in done.stdout.partition("+ sublet logs long")[2]
    assert "kept 1 file: outputs/model.pt" in done.stdout
    with zipfile.ZipFile(tmp_path / "spiral/model.pt") as model:
        assert 64 * 64 * 4 in {each.file_size for each in model.infolist()}  # These are the edited network's weights.
    assert kubectl.items("gtj") == kubectl.items("pods", "sublet.dev/storage=helper") == []
    assert researcher.json("ls", "sublet-output:/") == {"items": []}
