"""Read and write files on the job's checkpoint volume."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sublet_workloads.common.output import WorkloadError

VARIABLE = "SUBLET_CHECKPOINT_DIR"


@dataclass(frozen=True)
class Volume:
    directory: Path

    @classmethod
    def from_environment(cls) -> Self | None:
        """Return the job's volume, if it has one. If it is not writable, fail now and not after hours of training."""
        if not os.environ.get(VARIABLE):
            return None
        directory = Path(os.environ[VARIABLE])
        try:
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
        except OSError as error:
            raise WorkloadError(
                f"uid {os.getuid()} cannot write to {directory} (${VARIABLE}): {error.strerror}. "
                "If the volume belongs to another user, set securityContext.fsGroup in the job's template."
            ) from error
        return cls(directory)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.directory / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise WorkloadError(f"cannot read {self.directory / name}: {error.strerror}") from error

    def write(self, name: str, content: bytes) -> None:
        """Replace a file atomically: a kill at any instant leaves the whole old file or the whole new one."""
        partial = self.directory / f"{name}.partial"
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.directory / name)
        except OSError as error:
            raise WorkloadError(f"cannot write {self.directory / name}: {error.strerror}") from error
