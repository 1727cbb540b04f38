"""The generated files are current, and the chart agrees with the models, the images and the examples."""

import subprocess
import tomllib

import pytest
import yaml

import sublet
from dev import reference
from dev.generate import INSTALL, crd_files, plain_install
from dev.images.recipes import find_all
from dev.paths import BIN, CHART, ROOT
from sublet.api.crds import KINDS, definition
from sublet.api.workloads import WORKLOADS
from sublet.jobs.builder.pods import Images
from tests.objects import example


def test_the_generated_files_are_current():
    expected = crd_files() | reference.pages() | {INSTALL: plain_install()}
    stale = [path.name for path, text in expected.items() if path.read_text() != text]
    assert not stale, "run `make generate`"
    assert set((ROOT / "crds").iterdir()) <= set(expected)


def test_the_plain_install_lists_no_crd_and_guards_them_all():
    installed = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(INSTALL.read_text())}
    assert "CustomResourceDefinition" not in {kind for kind, _ in installed}
    (rule,) = installed["ValidatingAdmissionPolicy", "sublet-keep-crds"]["spec"]["matchConstraints"]["resourceRules"]
    assert rule["resourceNames"] == [definition(kind)["metadata"]["name"] for kind in KINDS]


def test_the_chart_holds_the_models_crds_and_keeps_them():
    crds = list(yaml.safe_load_all((CHART / "templates" / "crds.yaml").read_text()))
    assert [crd["spec"] for crd in crds] == [definition(kind)["spec"] for kind in KINDS]
    assert all(crd["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep" for crd in crds)


@pytest.mark.parametrize("kind", KINDS)
def test_every_field_is_described(kind):
    def undescribed(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from [] if field.get("description") else [f"{path}.{name}"]
            yield from undescribed(field, f"{path}.{name}")

    root = definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert list(undescribed(root, "")) == [".apiVersion", ".kind", ".metadata"]


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == sublet.__version__


def test_the_chart_names_a_misspelt_value():
    command = [BIN / "helm", "template", CHART, "--set=image.registy=example.com"]
    assert "registy" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_source_root_does_not_shadow_pythons_operator_module():
    assert not (ROOT / "operator" / "__init__.py").exists()


@pytest.mark.parametrize(
    ("extra", "image"), [("torch", "pytorch"), ("tensorflow", "tensorflow"), ("horovod", "horovod")]
)
def test_the_extras_have_the_images_pins(extra, image):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    pinned = "".join(path.read_text() for path in (ROOT / "workloads" / image).iterdir() if path.is_file())
    assert [pin for pin in extras[extra] if pin not in pinned.replace("tensorflow-cpu", "tensorflow")] == []


def workload_image(name, *values):
    """The image that a chart with these values gives to a bundled workload."""
    command = [BIN / "helm", "template", CHART, "--kube-version=1.34.0", "--show-only=templates/deployment.yaml"]
    rendered = subprocess.run([*command, *(f"--set={value}" for value in values)], capture_output=True, check=True)
    arguments = yaml.safe_load(rendered.stdout)["spec"]["template"]["spec"]["containers"][0]["args"]
    options = dict(argument.split("=", 1) for argument in arguments[1:])
    return Images(options["--workload-registry"], options["--workload-tag"]).of(name)


@pytest.mark.parametrize("image", sorted({workload.image for workload in WORKLOADS.values()}))
def test_the_chart_names_the_images_that_make_push_pushes(image):
    cpu, cuda = (set(find_all()[image].published_names("example.com/a/", "1.2", kind)) for kind in ("cpu", "cuda"))
    values = "image.registry=example.com/a/", "image.tag=1.2"
    assert {workload_image(image, *values)} == cpu & cuda
    assert {workload_image(image, *values, "workloads.variant=cpu")} == cpu - cuda
    assert {workload_image(image, *values, "workloads.variant=cuda")} == cuda - cpu


def test_the_workloads_can_have_a_registry_of_their_own():
    assert (
        workload_image("pytorch", "workloads.registry=example.com/b") == f"example.com/b/pytorch:{sublet.__version__}"
    )
    assert workload_image("pytorch", "workloads=null") == f"sublet/pytorch:{sublet.__version__}"


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_has_a_module_and_an_example(name):
    module = ROOT / "workloads" / WORKLOADS[name].command[-1].replace(".", "/")
    assert module.with_suffix(".py").exists() or (module / "__main__.py").exists()
    assert name in [each.get("spec", {}).get("workload") for each in example(name)]
