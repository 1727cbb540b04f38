import json
import socket

from hypothesis import given, settings
from hypothesis import strategies as st

from sublet.launcher.report import MAX_RESULT_BYTES, Failure, Problem, Report

from .pods import eventually, free_port

NOTHING_TO_REPORT = {"sublet": 1, "visible": None, "used": None, "problem": None, "refused": False, "failure": None}

long_text = st.builds(str.__mul__, st.text(st.characters(exclude_categories=()), max_size=20), st.integers(0, 1000))


def test_the_report_is_served_while_running_and_left_at_the_end(node):
    worker = node.start(node.script("wait_for('finish')"), {"SUBLET_REPORT_PORT": free_port()})
    assert eventually(worker.served_report) == NOTHING_TO_REPORT
    node.write("finish", "")
    assert (worker.wait(), worker.report, worker.stderr) == (0, NOTHING_TO_REPORT, "")


def test_the_served_report_leaves_out_what_training_printed(node):
    script = """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    mark(f"ready-{rank}")
    wait_for("ready-1")
    sys.exit("a secret") if rank == 0 else wait_for("finish")
    """
    worker = node.start(node.script(script), {"SUBLET_REPORT_PORT": free_port()}, gpus_per_worker=2)
    assert eventually(lambda: worker.served_report().get("failure"))["output"] == ""
    node.write("finish", "")
    assert (worker.wait(), worker.report["failure"]["output"]) == (1, "a secret")


def test_a_taken_report_port_does_not_stop_training(node):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = node.run(["true"], {"SUBLET_REPORT_PORT": taken.getsockname()[1]})
    assert (worker.exit_code, worker.report) == (0, NOTHING_TO_REPORT)


def test_an_unwritable_termination_log_does_not_change_the_exit_code(node):
    assert node.run(["sh", "-c", "exit 3"], {"SUBLET_TERMINATION_LOG": node.directory / "no/log"}).exit_code == 3


def test_a_flood_of_output_is_cut_from_the_start(node):
    worker = node.run(node.script("print('é\"' * 9000); print('the cause'); sys.exit(1)"))
    assert len(worker.termination_message) < 2000
    assert worker.report["failure"]["output"].endswith("the cause")


@settings(deadline=None, max_examples=50)
@given(message=long_text, output=long_text)
def test_any_report_fits_a_termination_message(message, output):
    encoded = Report(0, 0, Problem("NoDriver", message), True, Failure(1.8e9, 1023, 137, output + "end")).encode()
    assert len(encoded) < 2000
    assert json.loads(encoded)["failure"]["output"].endswith("end")


def writing(text, then=""):
    return f"with open(os.environ['SUBLET_TERMINATION_LOG'], 'w') as file: file.write({text})\n{then}"


def test_what_training_left_follows_the_report(node):
    report, result = node.run(node.script(writing("json.dumps({'loss': 1})"))).termination_message.split(b"\n")
    assert (json.loads(report), json.loads(result)) == (NOTHING_TO_REPORT, {"loss": 1})


def test_a_huge_result_does_not_push_the_report_out_of_the_message(node):
    report, result = node.run(node.script(writing("'x' * 10**6"))).termination_message.split(b"\n")
    assert (json.loads(report), len(result)) == (NOTHING_TO_REPORT, MAX_RESULT_BYTES + 1)


def test_a_failure_leaves_only_the_report(node):
    assert node.run(node.script(writing("'{}'", then="sys.exit(3)"))).report["failure"]["exitCode"] == 3
