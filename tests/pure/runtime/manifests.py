"""Random objects that the API server would store, with values that are as odd as it allows."""

import copy
import re
from functools import cache

from sublet.api import names
from sublet.api.crds import definition
from sublet.validation.rules import holds
from tests.objects import GPU
from tests.pure.notebooks.build import raw_pod

TEXTS = ["", "a", "trainer", "team", "lab", "lab-0", "node1", ".", "..", "a/b", "/", "0", "-1", "²", "٣", "9" * 5000]
TEXTS += ["\0", "\n", "{0}%s$(A)", "\u202e\U0001f600İ", "x" * 70, "true", "2030-01", "9999-12", GPU, "amd.com/gpu"]
TEXTS += ["StatefulSet", "Deployment", "JupyterHub", "Notebook", "a/1", "a/²", "0" * 64]
DURATIONS = ["0s", "1s", "1.001s", "30m", "999999h", "999999h" * 4]
QUANTITIES = ["0", "1", "1n", "500m", "4Gi", "8Ei", "1e999", "1e-999", "9" * 400, "1e99999999999999999999"]
TIMES = ["0001-01-01T00:00:00Z", "0001-01-01T00:00:00+14:00", "1970-01-01T00:00:00Z", "2026-01-01T00:00:00Z"]
TIMES += ["9999-12-31T23:59:59Z", "9999-12-31T23:59:59-12:00"]
INTEGERS = [0, 0, 1, 1, 2, 3, -1, 64, 2**31 - 1, 2**53, 2**63 - 1, -(2**63)]
ANNOTATIONS = [value for name, value in vars(names).items() if name.endswith("_ANNOTATION")]

_SELECTOR = {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]}
_TERM = {"labelSelector": _SELECTOR, "topologyKey": "zone", "namespaceSelector": {}, "matchLabelKeys": ["a"]}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NODE_TERM = {"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["1"]}], "matchFields": []}
_CONTAINER = {
    "image": "a",
    "command": ["torchrun", "--standalone", "a.py"],
    "args": ["a"],
    "env": [{"name": "A", "value": "1"}, {"name": "JUPYTER_TOKEN", "valueFrom": {"secretKeyRef": {"name": "a"}}}],
    "envFrom": [{"secretRef": {"name": "a"}}],
    "ports": [{"containerPort": 80, "hostPort": 80, "protocol": "TCP"}],
    "resources": {"requests": {"cpu": "1"}, "limits": {"memory": "1Gi"}},
    "volumeMounts": [{"name": "data", "mountPath": "/data", "subPath": "a"}],
    "securityContext": {"capabilities": {}},
    "terminationMessagePath": "/a",
}
POD_PARTS = {
    "initContainers": [_CONTAINER | {"name": "setup", "restartPolicy": "Always"}],
    "volumes": [
        {"name": "data", "persistentVolumeClaim": {"claimName": "a"}},
        {"name": "b", "configMap": {"name": "a"}},
    ],
    "affinity": {
        "nodeAffinity": {
            _REQUIRED: {
                "nodeSelectorTerms": [_NODE_TERM, {"matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]}]
            }
        },
        "podAntiAffinity": {_REQUIRED: [_TERM]},
    },
    "topologySpreadConstraints": [_TERM | {"maxSkew": 1, "minDomains": 1, "whenUnsatisfiable": "DoNotSchedule"}],
    "tolerations": [{"key": "a", "operator": "Exists", "tolerationSeconds": 1}],
    "nodeSelector": {},
    "overhead": {"cpu": "1"},
    "resources": {"limits": {"cpu": "2"}},
    "schedulingGates": [],
    "securityContext": {"runAsUser": 1},
    "serviceAccountName": "a",
    "hostNetwork": True,
    "priority": 1,
    "activeDeadlineSeconds": 60,
    "terminationGracePeriodSeconds": 30,
}


def custom_resource(dice, kind, *, with_status):
    """A random object that obeys the CRD's schema and single-field rules. Cross-field rules would only narrow it."""
    fields = _schema(kind)["properties"]
    raw = {"metadata": {"name": dice.choice(["a", "b", "c.d"]), "annotations": _annotations(dice)}}
    raw |= {part: _value(dice, fields[part]) for part in ("spec", "status")[: 1 + with_status]}
    if "workers" in fields["spec"]["properties"]:
        raw["spec"]["workers"] = dice.choice([1, 1, 2, 1024])
        if "code" in raw["spec"] and "workload" not in raw["spec"]:
            raw["spec"].setdefault("command", ["a"])
        if dice.random() < 0.7:
            raw["spec"]["template"] = _template(dice, fields["spec"]["properties"]["template"])
    return raw


def notebook_pod(dice, name):
    """A random notebook pod. Its fields have the right types, because the API server checks those of built-in kinds."""
    raw = raw_pod(name, gpus=dice.choice([0, 1, 2]), nodeName=dice.choice(["node1", None]))
    raw["spec"] |= _some(dice, POD_PARTS)
    raw["spec"]["containers"][0]["resources"].setdefault("limits", {})["cpu"] = dice.choice(QUANTITIES)
    raw["spec"]["terminationGracePeriodSeconds"] = dice.choice([30, 2**63 - 1])
    raw["metadata"]["annotations"] = _annotations(dice)
    raw["metadata"]["labels"] |= _some(dice, {"component": "singleuser-server", "notebook-name": "lab"})
    del raw["status"]["podIP"]  # Without an address, the pod is never probed.
    return raw


@cache
def _schema(kind):
    return definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def _some(dice, fields, share=0.3):
    return {name: copy.deepcopy(value) for name, value in fields.items() if dice.random() < share}


def _annotations(dice):
    return {name: dice.choice(TEXTS + TIMES + DURATIONS) for name in dice.sample(ANNOTATIONS, dice.randrange(4))}


def _value(dice, schema):
    if "enum" in schema:
        return dice.choice(schema["enum"])
    match schema.get("type"):
        case "object" if "properties" in schema:
            chosen = {*schema.get("required", ()), *_some(dice, dict.fromkeys(schema["properties"]), 0.4)}
            return {name: _value(dice, field) for name, field in schema["properties"].items() if name in chosen}
        case "object":
            inner = schema.get("additionalProperties")
            keys = dice.sample([*TEXTS, "cpu", "memory"], dice.randrange(3))
            return {key: _value(dice, inner) if inner else _anything(dice) for key in keys}
        case "array":
            return [_value(dice, schema["items"]) for _ in range(dice.randint(schema.get("minItems", 0), 2))]
        case "string":
            rules = tuple(rule["rule"] for rule in schema.get("x-kubernetes-validations", ()))
            texts = TIMES if schema.get("format") == "date-time" else _allowed(rules, schema.get("pattern", ""))
            return dice.choice(
                [t for t in texts if schema.get("minLength", 0) <= len(t) <= schema.get("maxLength", 9999)]
            )
        case "integer":
            return dice.choice([n for n in INTEGERS if schema.get("minimum", n) <= n <= schema.get("maximum", n)])
        case "number":
            return dice.choice([0, 1.5, -1, 1.7e308])
        case "boolean":
            return dice.random() < 0.3
    return dice.choice([*QUANTITIES, 1, -1, "NaN", ""])


@cache
def _allowed(rules, pattern):
    return [t for t in TEXTS + DURATIONS if re.search(pattern, t) and all(holds(rule, t) for rule in rules)]


def _anything(dice, depth=2):
    if depth and dice.random() < 0.3:
        inner = _anything(dice, depth - 1)
        for _ in range(dice.choice([0, 0, 0, 20, 90])):
            inner = [inner]
        return dice.choice([[inner], {dice.choice(["name", "a", ""]): inner}])
    return dice.choice([None, True, 1.5, 1e300, [], {}, dice.choice(INTEGERS), dice.choice(TEXTS + QUANTITIES)])


def _template(dice, schema):
    """A pod that uses many features, with anything at all in a few of the places that the CRD leaves open."""
    containers = [{"name": "trainer"} | _some(dice, _CONTAINER), _CONTAINER | {"name": "sidecar"}][: dice.randrange(3)]
    spec = copy.deepcopy({"containers": containers}) | _some(dice, POD_PARTS)
    template = {"metadata": {"labels": {"a": "b"}, "annotations": {"a": "b"}}, "spec": spec}
    for _ in range(dice.randrange(3)):
        holder, key = dice.choice(list(_open_places(template, schema)) or [({}, "")])
        holder[key] = _anything(dice)
    return template


def _open_places(value, schema):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        known = schema.get("items") or schema.get("properties", {}).get(key) or schema.get("additionalProperties")
        if not known:
            yield value, key
        if isinstance(inner, dict | list):
            yield from _open_places(inner, known or {})
