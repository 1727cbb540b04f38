"""`make generate`: writes the CRDs, the manifest for installing without Helm, and the reference pages."""

from pathlib import Path

import yaml

from dev import reference, tools
from dev.console import exiting_on_error
from dev.paths import BIN, CHART, ROOT
from dev.shell import run
from sublet.api.base import Json
from sublet.api.crds import KINDS, definition

CRDS = ROOT / "crds"
INSTALL = ROOT / "manifests" / "install.yaml"
NAMESPACE = "sublet-system"
_HEADER = "# Written by `make generate`. Do not edit.\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _yaml(document: Json) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=110)


def crd_files() -> dict[Path, str]:
    files, templates = {}, []
    for kind in KINDS:
        crd = definition(kind)
        files[CRDS / f"{kind.PLURAL}.yaml"] = _HEADER + _yaml(crd)
        # The chart holds the CRDs as templates, because Helm never upgrades what is in a chart's crds/ folder.
        crd["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
        templates.append(_yaml(crd))
    return files | {CHART / "templates" / "crds.yaml": _HEADER + "---\n".join(templates)}


def plain_install() -> str:
    """Renders the chart without its CRDs, so that `kubectl delete -f` on the result deletes no job and no loan."""
    options = f"--namespace={NAMESPACE}", "--kube-version=1.34.0", "--no-hooks"
    rendered = run(BIN / "helm", "template", "sublet", CHART, *options)
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    documents = [each for each in yaml.safe_load_all(rendered) if each and each["kind"] != "CustomResourceDefinition"]
    usage = "# It needs the CRDs: kubectl apply -f crds/ -f manifests/install.yaml\n"
    return _HEADER + usage + "---\n".join(map(_yaml, [namespace, *documents]))


def main() -> None:
    tools.ensure()
    for path, text in (crd_files() | reference.pages()).items():
        path.write_text(text)
    INSTALL.write_text(plain_install())


if __name__ == "__main__":
    with exiting_on_error():
        main()
