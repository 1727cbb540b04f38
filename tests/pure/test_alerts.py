"""The chart's alert rules, under promtool."""

import json
import subprocess

import yaml

from dev import tools
from dev.paths import BIN, CHART

# For each alert, series that must raise it after 90 minutes, and series that must not. There is a sample a minute.
CASES = {
    "SubletNotPlanning": ("sublet_last_cycle_timestamp_seconds", "0+60x60", "0+60x90"),
    "SubletPolicyUnreadable": ("sublet_policy_readable", "0x90", "1x90"),
    "SubletApiErrors": ('sublet_api_errors_total{code="5xx"}', "0+60x90", "0+1x90"),
    "SubletSlowCycles": ('sublet_cycle_seconds_bucket{le="5"}', "0+5x90", "0+10x90"),
    "SubletSavesFailing": ('sublet_failed_saves_total{reason="NoSpace"}', "0x60 4x30", "0x60 1x30"),
    "SubletNotebooksUnknown": ('sublet_notebooks{phase="Unknown"}', "1x90", "0x60 1x30"),
    "SubletGpuMetricsDown": ('sublet_gpu_metrics_up{problem="x"}', "0x90", "1x90"),
    "SubletLongWait": ("sublet_queue_longest_wait_seconds", "90000x90", "9000x90"),
}
ALWAYS = [{"series": f'sublet_cycle_seconds_bucket{{le="{le}"}}', "values": "0+10x90"} for le in ("15", "+Inf")]


def rendered(*values):
    command = [BIN / "helm", "template", "sublet", CHART, "--kube-version=1.34.0", *(f"--set={v}" for v in values)]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return [each for each in yaml.safe_load_all(output) if each]


def promtool(*arguments):
    done = subprocess.run([tools.promtool(), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    (rule,) = (each for each in rendered("monitoring.alerts.enabled=true") if each["kind"] == "PrometheusRule")
    (rules := tmp_path / "rules.yaml").write_text(yaml.safe_dump(rule["spec"]))
    promtool("check", "rules", rules)
    assert [each["alert"] for each in rule["spec"]["groups"][0]["rules"]] == list(CASES)

    def case(alert, series, values, firing):
        samples = [{"labels": "{}", "value": 1}] if firing else []
        query = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})'
        return {
            "input_series": [{"series": series, "values": values}, *ALWAYS],
            "promql_expr_test": [{"expr": query, "eval_time": "90m", "exp_samples": samples}],
            "interval": "1m",
        }

    cases = [
        case(alert, series, values, values is bad)
        for alert, (series, bad, good) in CASES.items()
        for values in (bad, good)
    ]
    (tests := tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(rules)], "tests": cases}))
    promtool("test", "rules", tests)


def test_the_service_monitor_finds_the_metrics_port_and_grafana_its_dashboard():
    values = "serviceMonitor.enabled=true", "serviceMonitor.labels.release=kps", "grafanaDashboard.enabled=true"
    found = {(e["kind"], e["metadata"]["name"]): e for e in rendered(*(f"monitoring.{each}" for each in values))}
    monitor, service = found["ServiceMonitor", "sublet"], found["Service", "sublet"]
    assert monitor["metadata"]["labels"]["release"] == "kps"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    grafana = found["ConfigMap", "sublet-grafana"]
    assert grafana["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert json.loads(grafana["data"]["sublet.json"]) == json.loads((CHART / "files/grafana.json").read_text())


def test_the_values_of_an_earlier_chart_still_render():
    assert rendered("monitoring=null", "logFormat=null") == rendered()
