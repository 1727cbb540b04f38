"""Tests of `sublet validate` on files as people write them. tests/api compares its verdicts with a real server's."""

import json

import pytest

from dev.demo.story import EXAMPLES
from sublet.validation import check
from tests.objects import job

HEAD = "apiVersion: sublet.dev/v1alpha1\nkind: GpuTrainingJob\nmetadata: {name: a}\nspec:\n"
GOOD = HEAD + "  workload: gpu-check\n"


def problems(content):
    found = check(content.encode() if isinstance(content, str) else content).problems
    return [f"{each.line} {each.field}: {each.message}" for each in found]


def test_every_example_is_valid():
    reports = [check(path.read_bytes()) for path in EXAMPLES.iterdir()]
    assert [report.problems for report in reports if report.problems] == []
    assert sum(report.checked for report in reports) > 10


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GOOD + "  workers: 0\n", "6 spec.workers: must be at least 1, and not 0"),
        (GOOD + "  workers: '2'\n", '6 spec.workers: must be a whole number, and not "2"'),
        (GOOD + "  gpus: 2\n", "6 spec.gpus: unknown field; did you mean gpusPerWorker?"),
        (GOOD + "  args:\n  - a\n  - no\n", "8 spec.args[1]: must be a string, and not false; put it in quotes"),
        (GOOD + "  args: [1e-3]\n", "6 spec.args[0]: must be a string, and not 0.001; put it in quotes"),
        (GOOD + "  workers: 1\n  workers: 2\n", "7 spec.workers: is set twice"),
        (GOOD + "  resources:\n    limits: {nvidia.com/gpu: 1}\n", "6 spec.resources: GPUs cannot be requested here"),
        (GOOD + "  template:\n    spec:\n      nodeName: a\n", "8 spec.template.spec.nodeName: is not allowed"),
        (GOOD + "  template: {spec: {nodeselector: {}}}\n", "6 spec.template.spec.nodeselector: unknown field; did"),
        (
            GOOD + "  template: {spec: {containers: [{name: trainer, volumeMount: []}]}}\n",
            "6 spec.template.spec.containers[0].volumeMount: unknown field",
        ),
        (GOOD + "  resources: {limits: {memory: 512m}}\n", "6 spec.resources.limits.memory: m means thousandths"),
        (GOOD + "  command: [python train.py]\n", "6 spec.command: has a whole command line in one string"),
        (
            GOOD + "  after: [b]\n---\n" + GOOD.replace("{name: a}", "{name: b}") + "  after: [a]\n",
            "6 spec.after: it is in a cycle",
        ),
        (HEAD + "  framework: plain\n", "4 spec.image: set spec.image"),
        (GOOD + "---\n" + GOOD.replace("{name: a}", "{name: A}"), "9 metadata.name: must be lower-case"),
        (GOOD.replace("name: a", f"name: {'a' * 64}"), "3 metadata.name: must be at most 63 characters"),
        (GOOD.replace("GpuTrainingJob", "GPUTrainingJob"), "2 kind: 'GPUTrainingJob' is not one of GpuTrainingJob"),
        (GOOD.replace("v1alpha1", "v1"), "1 apiVersion: must be sublet.dev/v1alpha1"),
        (HEAD + "\tworkers: 1\n", "5 : not valid YAML: indent with spaces, not tabs"),
        (GOOD + "  image: {{ image }}\n", "6 : a field's name must be text"),
        (GOOD + "  template: &a {spec: *a}\n", "6 : a value refers to itself"),
        (GOOD.encode() + b"# caf\xe9\n", "6 : not UTF-8 text"),
        ("just words\n", "1 : this is not a Kubernetes object"),
    ],
)
def test_a_problem_names_its_line_and_field(text, expected):
    (found,) = problems(text)
    assert found.startswith(expected)


@pytest.mark.parametrize(
    "content",
    [
        GOOD.replace("\n", "\r\n").encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        "---\n# nothing\n---\n" + GOOD + "---\n",
        GOOD + "  args: [2030-01-01, 1:30, =]\n  workers: 2.0\n  image: null\n",
        GOOD + "  env:\n  - &a {name: A, value: b}\n  - &b {<<: *a, name: B}\n  - *b\n",
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [job()]}, indent="\t"),
    ],
)
def test_what_kubectl_reads_is_read(content):
    report = check(content.encode() if isinstance(content, str) else content)
    assert (report.problems, report.checked) == ([], 1)
