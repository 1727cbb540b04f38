import json
import subprocess
from datetime import timedelta

import pytest
import yaml

from dev.paths import BIN, CHART
from sublet.planner.policy import Policy
from sublet.policy import BadPolicy, PolicyDocument, ShareDocument, parse_policy


@pytest.mark.parametrize("text", ["", "{}", "policy:", "# nothing yet", "image: {}\npolicy: {}"])
def test_an_empty_policy_is_the_default(text):
    assert parse_policy(text) == Policy()


def test_a_namespace_overrides_the_defaults_field_by_field():
    policy = parse_policy("""
        minRunTime: 1h30m
        defaults: {cap: 8, userCap: 1, allowedPriorities: [low]}
        namespaces:
          hub: {weight: 2, users: {ada: 0}}
    """)
    hub = policy.of("hub")
    assert (hub.weight, hub.cap, hub.cap_for("ada"), hub.cap_for("bob")) == (2, 8, 0, 1)
    assert (hub.allows("low"), hub.allows("high")) == (True, False)
    assert (policy.of("other").weight, policy.min_run_time) == (1, timedelta(minutes=90))
    assert (Policy().defaults.allows("high"), Policy().defaults.allows("system-node-critical")) == (True, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("namespaces: {a: {wieght: 2}}", "policy.namespaces.a.wieght: there is no such setting"),
        ("namespaces: {a: {weight: 0}}", "policy.namespaces.a.weight: Input should be greater than"),
        ("namespaces: {a: {weight: .nan}}", "policy.namespaces.a.weight: "),
        ("namespaces: {a: 4}", "policy.namespaces.a: must be a mapping"),
        ("defaults: {cap: -1}", "policy.defaults.cap: "),
        ("defaults: {cap: 2}\nnamespaces: {a: {guarantee: 3}}", r"policy.namespaces.a.guarantee: .* its cap \(2\)"),
        ("minRunTime: soon", "policy.minRunTime: must be a duration"),
        ("usageHalfLife: 0s", "policy.usageHalfLife: must be longer"),
        ("[1]", "policy: must be a mapping"),
        ("a: [", "cannot be read: line 2: not valid YAML"),
    ],
)
def test_a_bad_policy_names_its_field(text, message):
    with pytest.raises(BadPolicy, match=message):
        parse_policy(text)


def helm(values):
    command = [BIN / "helm", "template", CHART, "--kube-version=1.34.0", "--show-only=templates/policy.yaml", "-f", "-"]
    return subprocess.run(command, input=f"policy: {values}", capture_output=True, text=True)


def test_the_chart_knows_every_setting_and_passes_it_on():
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(schema["properties"]["policy"]["properties"]) == set(PolicyDocument.model_json_schema()["properties"])
    assert set(schema["definitions"]["share"]["properties"]) == set(ShareDocument.model_json_schema()["properties"])
    values = "{defaults: {cap: 1}, namespaces: {'007': {weight: 0.5, guarantee: 2, cap: 2000000, users: {'no': 0}}}}"
    assert parse_policy(yaml.safe_load(helm(values).stdout)["data"]["policy.yaml"]) == parse_policy(values)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ("{namespaces: {a: {wieght: 2}}}", "wieght"),
        ("{usageHalfLife: 0s}", "usageHalfLife"),
        ("{defaults: {cap: 2}, namespaces: {a: {guarantee: 3}}}", "policy.namespaces.a.guarantee"),
        ("{defaults: {cap: 0, guarantee: 3}}", "policy.defaults.guarantee"),
    ],
)
def test_helm_refuses_what_the_operator_would(values, named):
    result = helm(values)
    assert result.returncode
    assert named in result.stderr
