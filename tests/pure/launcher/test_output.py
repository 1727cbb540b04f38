import re

from .pods import eventually


def test_one_process_is_passed_through_byte_for_byte(node):
    data = "b'\\xff\\xfe\\r\\n\\0' + b'x' * 3_000_000"
    worker = node.run(node.script(f"sys.stdout.buffer.writelines([{data}]); print('warning', file=sys.stderr)"))
    assert worker.stdout == b"\xff\xfe\r\n\0" + b"x" * 3_000_000
    assert worker.stderr == "warning\n"


def test_several_ranks_lines_are_prefixed_and_not_mixed(node):
    worker = node.run(
        node.script("for step in range(2000): os.write(1, b'%d %d\\n' % (rank, step))"), gpus_per_worker=3
    )
    lines = worker.stdout.decode().splitlines()
    for rank in range(3):
        own = [line for line in lines if line.startswith(f"[rank {rank}] ")]
        assert own == [f"[rank {rank}] {rank} {step}" for step in range(2000)]
    assert len(lines) == 6000


def test_a_progress_bar_shows_before_its_line_ends(node):
    command = node.script("""
        if rank == 0:
            print("10%", end="")
            wait_for("further")
            print("\\r20%", end="")
            wait_for("finish")
        else:
            wait_for("interrupt")
            print("news")
    """)
    worker = node.start(command, gpus_per_worker=2)
    eventually(lambda: worker.stdout == b"[rank 0] 10%")
    node.write("further", "")
    eventually(lambda: worker.stdout.endswith(b"20%\r\r\r\n"))
    node.write("interrupt", "")
    eventually(lambda: b"news\n" in worker.stdout)
    assert worker.stdout == b"[rank 0] 10%\r[rank 0] 20%\r\r\r\n[rank 1] news\n"


def test_huge_lines_of_several_ranks_lose_nothing(node):
    worker = node.run(node.script("sys.stdout.buffer.write(bytes([254 + rank]) * 500_000)"), gpus_per_worker=2)
    assert (worker.stdout.count(254), worker.stdout.count(255)) == (500_000, 500_000)
    assert all(re.fullmatch(rb"\[rank 0\] \xfe+|\[rank 1\] \xff+", line) for line in worker.stdout.split(b"\n"))


def test_the_reported_output_reads_as_it_would_on_a_terminal(node):
    worker = node.run(node.script(r"os.write(2, b'10%\r99%\r\n\x1b[31mbad \xff byte\x1b[0m\n'); sys.exit(1)"))
    assert worker.report["failure"]["output"] == "99%\nbad \ufffd byte"
