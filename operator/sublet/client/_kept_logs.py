"""Reads the logs that workers have kept in their job's output folder."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from sublet.api import GpuTrainingJob
from sublet.client._helper_pod import HelperPod
from sublet.client.log_line import LogLine, parse
from sublet.launcher.keeping.keeper import FIRST_LINE

if TYPE_CHECKING:
    from sublet.client.client import Client

_OVERLAP, _MAX_OVERLAP_LINES = timedelta(seconds=2), 20_000


class KeptLogs:
    """Reads a job's kept logs, and remembers where each ends, so that the kubelet's copy can continue from there."""

    def __init__(self, client: "Client", job: GpuTrainingJob) -> None:
        assert job.spec.output
        self._job, self.helper = job, HelperPod(client, job.namespace, job.spec.output.claim_name)
        self._last: dict[tuple[int, int], deque[LogLine]] = defaultdict(lambda: deque(maxlen=_MAX_OVERLAP_LINES))
        self._seams: dict[tuple[int, int], tuple[datetime, Counter[tuple[int | None, str]]]] = {}

    def read(self, attempt: int, workers: list[int], tail: int | None) -> Iterator[LogLine]:
        arguments = {"path": self._job.output_folder, "uid": self._job.uid, "attempt": attempt}
        with self.helper.output_of("logs", None, **arguments, workers=workers, tail=tail) as output:
            for raw in output:
                worker, _, rest = raw.removesuffix(b"\n").partition(b" ")
                if (line := parse(self._job, attempt, int(worker), rest)) and line.text != f"sublet: {FIRST_LINE}":
                    (last := self._last[attempt, line.worker]).append(line)
                    while last[0].time < line.time - _OVERLAP:
                        last.popleft()
                    yield line
        for key, last in self._last.items():
            self._seams[key] = last[-1].time, Counter((line.rank, line.text) for line in last)
        self._last.clear()

    def repeats(self, line: LogLine) -> bool:
        """Returns whether one of the kubelet's lines has already come from the folder.

        The kubelet stamps a line slightly later than the worker did, so near the kept log's end the texts are compared.
        """
        if line.passing or not (seam := self._seams.get((line.attempt, line.worker))):
            return False
        end, texts = seam
        if not end - _OVERLAP <= line.time <= end + _OVERLAP:
            return line.time < end
        texts[line.rank, line.text] -= 1
        return line.time < end or texts[line.rank, line.text] >= 0
