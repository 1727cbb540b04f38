"""`sublet validate` and `sublet doctor`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sublet.cli import output
from sublet.cli.errors import BAD_INPUT, FAILED, fail, note
from sublet.cli.options import AllNamespaces, Context, Format, Kubeconfig, Namespace, Output, connect
from sublet.files import read_file, read_stream
from sublet.text import count, strip_controls

_SUFFIXES = (".yaml", ".yml", ".json")


def validate(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Files or folders. - is standard input.")],
    form: Output = Format.table,
) -> None:
    """Check manifests with the server's rules, without a cluster. Exits with 1 if any is invalid."""
    from sublet.validation import check
    from sublet.yaml_reader import MAX_BYTES

    reports = {}
    try:
        for path in dict.fromkeys(path for given in files for path in _manifests_in(given)):
            if str(path) != "-":
                reports[str(path)] = check(read_file(path, MAX_BYTES))
            elif sys.stdin:
                reports["-"] = check(read_stream(sys.stdin.buffer, MAX_BYTES, "standard input"))
    except OSError as error:
        fail(f"cannot read {error.filename or 'standard input'}: {error.strerror}", BAD_INPUT)
    problems = [{"file": name} | asdict(problem) for name, report in reports.items() for problem in report.problems]
    checked, skipped = (sum(getattr(report, field) for report in reports.values()) for field in ("checked", "skipped"))
    if form != "table":
        output.data(form, {"checked": checked, "skipped": skipped, "problems": problems})
    else:
        for each in problems:
            parts = f"{each['file']}:{each['line']}", each["field"], each["message"]
            typer.echo(" ".join(strip_controls(": ".join(filter(None, parts))).split()))
        others = f"; {count(skipped, 'object')} of other kinds not checked" if skipped else ""
        note(f"{count(checked, 'object')} checked, {count(len(problems), 'problem')}{others}")
    if problems:
        raise typer.Exit(FAILED)
    if not (checked or skipped):
        fail("there is no manifest to check", BAD_INPUT)


def _manifests_in(given: Path) -> list[Path]:
    if not given.is_dir():
        return [given]
    return sorted(path for path in given.iterdir() if path.suffix.lower() in _SUFFIXES and not path.is_dir())


def doctor(
    form: Output = Format.table,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Check the installation, the GPUs and each notebook, and give the cure for each fault. Exits with 1 on a fault.

    It changes nothing. What you may not read is skipped, and it says so.
    """
    from sublet.doctor import run_checks

    findings = []
    for finding in run_checks(connect(namespace, context, kubeconfig), None if all_namespaces else namespace):
        findings.append(finding)
        if form == "table":
            verdict = output.state(finding.verdict) + " " * (8 - len(finding.verdict))
            typer.echo(f"{verdict} {finding.check}: {strip_controls(finding.message)}")
            if finding.cure:
                typer.echo(f"{'':8} Cure: {strip_controls(finding.cure)}")
    if form != "table":
        output.data(form, {"findings": [asdict(finding) for finding in findings]})
    if any(finding.verdict == "fault" for finding in findings):
        raise typer.Exit(FAILED)
