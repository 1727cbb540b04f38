"""Unpack a job's code from its output folder. This runs in the worker's init container."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import time

from ..output import log_line
from .remote import OUTPUT_VARIABLE, Refused, output_folder

_RETRY_SECONDS = 120


def fetch_code(digest: str) -> int:
    folder, deadline = output_folder(json.loads(os.environ[OUTPUT_VARIABLE])), time.monotonic() + _RETRY_SECONDS
    while True:
        try:
            seen = hashlib.sha256()
            with (
                folder.open_code(digest) as code,
                subprocess.Popen(["tar", "-xzof", "-"], stdin=subprocess.PIPE) as tar,
            ):
                assert tar.stdin
                while chunk := code.read(2**20):
                    seen.update(chunk)
                    tar.stdin.write(chunk)
            if seen.hexdigest() != digest:
                raise OSError("it is damaged or was cut short")
            return tar.returncode
        except OSError as error:
            if isinstance(error, (Refused, FileNotFoundError)) or time.monotonic() > deadline:
                log_line(f"Cannot fetch the job's code from its output folder: {error}. Submit the job again.")
                return 1
            time.sleep(1)
