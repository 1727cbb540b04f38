"""Renders the chart without a cluster."""

import json
import subprocess

import yaml

from dev.generate import NAMESPACE
from dev.paths import BIN, CHART


def _template(options, values, release="sublet"):
    command = [BIN / "helm", "template", release, CHART, f"--namespace={NAMESPACE}", "--kube-version=1.34.0", "-f-"]
    return subprocess.run([*command, *options], input=json.dumps(values), capture_output=True, text=True)


def render(*options, release="sublet", **values):
    """Returns the chart's objects by kind and name."""
    done = _template(options, values, release)
    assert done.returncode == 0, done.stderr
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.load_all(done.stdout, yaml.CSafeLoader) if each
    }


def refusal(**values):
    done = _template((), values)
    assert done.returncode != 0
    return done.stderr
