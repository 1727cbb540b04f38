"""Submit training jobs from Python, with the caller's own Kubernetes credentials.

from sublet.client import Client

job = Client().submit("train.py", framework="pytorch", workers=2, gpus=2)
for line in job.logs(follow=True):
    print(line)
print(job.result())
"""

from sublet.client.client import Client
from sublet.client.errors import (
    ApiError,
    BadInput,
    CannotConnect,
    Forbidden,
    JobFailed,
    NotFound,
    SubletError,
    WaitTimeout,
    WouldNeverStart,
)
from sublet.client.files import FileInfo
from sublet.client.job import Job
from sublet.client.log_line import LogLine
from sublet.client.notebook import Notebook
from sublet.client.volumes import Volume

__all__ = [
    "ApiError",
    "BadInput",
    "CannotConnect",
    "Client",
    "FileInfo",
    "Forbidden",
    "Job",
    "JobFailed",
    "LogLine",
    "NotFound",
    "Notebook",
    "SubletError",
    "Volume",
    "WaitTimeout",
    "WouldNeverStart",
]
