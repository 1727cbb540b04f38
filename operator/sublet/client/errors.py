"""The client's exceptions. Each message is written for a person, and says what to do."""


class SubletError(Exception):
    """The base class of every exception that the client raises."""


class BadInput(SubletError, ValueError):
    """An argument is wrong. Nothing was changed."""


class CannotConnect(SubletError):
    """There are no credentials, the cluster does not accept them, or it does not answer."""


class ApiError(SubletError):
    """The API server refused a request. `status` is the HTTP status code."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class NotFound(ApiError):
    """There is no such object."""


class Forbidden(ApiError):
    """The caller lacks permission for the request."""


class JobFailed(SubletError):
    """The job ended without success."""

    def __init__(self, message: str, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        """The exit code of the worker that failed first, if a worker failed."""


class WouldNeverStart(SubletError):
    """The job needs the GPUs of the very notebook that is waiting for it."""


class WaitTimeout(SubletError, TimeoutError):
    """The job did not end before the timeout. The job itself is not affected."""
