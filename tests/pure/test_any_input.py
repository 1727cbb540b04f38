"""No policy, manifest or trace raises an unhandled error, and what is past a limit is refused."""

import contextlib
import copy
import json
import random

import pytest

from dev.demo.story import EXAMPLES
from sublet.policy import BadPolicy, parse_policy
from sublet.simulation.csv_reader import BadTrace
from sublet.simulation.trace import read_trace
from sublet.validation import check
from sublet.yaml_reader import load_yaml
from tests.command import Sublet

POLICY = """\
minRunTime: 1h30m
usageHalfLife: 24h
gpuTypeLabel: kind
defaults: &usual {cap: 8, userCap: 1, allowedPriorities: [low]}
namespaces:
  hub: {<<: *usual, weight: 2, guarantee: 4, users: {ada: 0}}
"""
JOB = """\
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata: {name: a, namespace: b, labels: {c: d}}
spec:
  framework: pytorch
  workers: 2
  command: [torchrun, --nproc-per-node, "1", train.py]
  code: {configMapName: a, requirements: b}
  checkpoint: {claimName: a, subPath: b}
  env: [{name: A, value: b}]
  resources: {limits: {cpu: 1}}
  template:
    metadata: {labels: {a: b}}
    spec:
      securityContext: {runAsUser: 1}
      tolerations: [{key: a}]
      volumes: [{name: a, persistentVolumeClaim: {claimName: a}}]
      initContainers: [{name: b, resources: {limits: {cpu: 1}}}]
      containers: [{name: trainer, args: [a], env: [{name: B}], volumeMounts: [{name: a, mountPath: /a}]}]
"""
TRACE = "team,gpus,submit_minute,duration_minutes,priority,preemptible\na,1,0,5,1,yes\nb,8,2.5,90,,\n"
MANIFESTS = [JOB, JOB, JOB, (EXAMPLES / "quota.yaml").read_text()]
SCRAPS = [
    *b"2024-17-03 1e999 .nan .inf 0x 0o9 1_ 1:30 ~ << &a *a *usual ! !!int !!binary !!python/name:a !%ff".split(),
    *b"[ ] { } , ; ' \" | > --- ... %TAG %YAML \\ \\ud800 \\U99999999 sep= \xff \xff\xfe \xef\xbb\xbf".split(),
    *(b"?", b"-", b":", b"#", b"\xd9\xa3", b"\0", b" ", b"\n", b"\r", b"\t", b": ", b"9" * 5000, b"[" * 500),
]
ODD_VALUES = [None, True, -1, 0, 2**63, 1e308, 0.5, "", "a", "1e999", "'", "\0", "$(", [], [None], [[]], {}, {"a": {}}]


def mangled(draw, text):
    content = bytearray(text.encode())
    for _ in range(draw.randint(1, 4)):
        at = draw.randrange(len(content) + 1)
        content[at : at + draw.choice([0, 0, 1, 3, 12])] = draw.choice(SCRAPS)
    return bytes(content)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def with_an_odd_value(draw, text):
    document = load_yaml(text)
    holder, key = draw.choice(list(places(document)))
    holder[key] = copy.deepcopy(draw.choice(ODD_VALUES))
    return json.dumps(document).encode()


@pytest.mark.parametrize("spoil", [mangled, with_an_odd_value])
def test_any_policy_is_read_or_refused(spoil):
    draw, read = random.Random(0), 0
    for _ in range(500):
        content = spoil(draw, POLICY)
        for form in (content, content.decode(errors="surrogateescape")):
            with contextlib.suppress(BadPolicy):
                read += bool(parse_policy(form))
    assert 0 < read < 1000


@pytest.mark.parametrize("spoil", [mangled, with_an_odd_value])
def test_any_manifest_gets_a_report(spoil):
    draw = random.Random(0)
    reports = [check(spoil(draw, draw.choice(MANIFESTS))) for _ in range(120)]
    assert {bool(report.problems) for report in reports} == {True, False}


def test_any_trace_is_read_or_refused():
    draw, read = random.Random(0), 0
    for _ in range(1000):
        with contextlib.suppress(BadTrace):
            read += bool(read_trace(mangled(draw, TRACE)).jobs)
    assert 0 < read < 1000


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[" * 101 + "]" * 101, "nested more than 100 levels"),
        (LAUGHS, "counting what aliases expand to"),
        ("? " + "a" * 1025 + "\n: {}", "at most 1,024 characters"),
        ("#" * (2**24 + 1), "larger than the limit"),
    ],
    ids=["depth", "aliases", "key", "size"],
)
def test_yaml_past_a_limit_is_refused(text, says):
    with pytest.raises(BadPolicy, match=says):
        parse_policy(text)
    assert says in check(text.encode()).problems[0].message


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("[{key: a}]", "[" * 40 + "]" * 40, "spec.template: is nested more than 32 levels"),
        ("torchrun,", "torchrun, --standalone,", "--standalone"),
        ("  workers: 2\n", "".join(f"  k{n}: 1\n" for n in range(200)), "checking stops here, after 100 problems"),
    ],
    ids=["depth", "launcher", "problems"],
)
def test_validate_refuses_what_the_operator_would(old, new, says):
    assert check(JOB.encode()).problems == []
    last = check(JOB.replace(old, new).encode()).problems[-1]
    assert says in f"{last.field}: {last.message}"


@pytest.mark.parametrize(("rest", "says"), [("\n", "more than 1,000,000 lines"), (",", "line 4 has more than")])
def test_a_trace_past_a_limit_is_refused(rest, says):
    with pytest.raises(BadTrace, match=says):
        read_trace((TRACE + rest * 1_000_000).encode())


@pytest.mark.parametrize("command", ["validate", "simulate", "jobs --kubeconfig"])
def test_an_endless_file_is_refused(command):
    done = Sublet()(*command.split(), "/dev/zero", code=None)
    assert done.returncode
    assert "larger than the limit" in done.stderr
