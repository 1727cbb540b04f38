"""A local copy of a collection, which a thread keeps up to date with list and watch."""

import json
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from sublet.api.base import Json
from sublet.client._kube.http import Api, Params, Stream
from sublet.client.errors import ApiError, SubletError

T = TypeVar("T")

_WATCH_SECONDS = 120
_RETRY_SECONDS = 2


class Informer(Generic[T]):
    def __init__(
        self,
        api: Api,
        where: str,
        transform: Callable[[Json], T | None],
        on_change: Callable[[], None],
        params: Params | None = None,
    ) -> None:
        """`transform` reduces an object to the part that is stored. It returns None to leave the object out."""
        self._api, self._where, self._params = api, where, params or {}
        self._transform, self._on_change = transform, on_change
        self._items: dict[str, T] = {}
        self._stopped = threading.Event()
        self._stream: Stream | None = None
        self.synced = False
        self.error: SubletError | None = None
        """The error that keeps the copy from being up to date, or None."""
        threading.Thread(target=self._follow, daemon=True).start()

    def items(self) -> list[T]:
        return list(self._items.copy().values())

    def stop(self) -> None:
        self._stopped.set()
        self.reconnect()

    def reconnect(self) -> None:
        if self._stream:
            self._stream.interrupt()

    def _follow(self) -> None:
        version = None
        while not self._stopped.is_set():
            try:
                version = self._watch(version or self._list())
            except SubletError as error:
                version = None
                if not (isinstance(error, ApiError) and error.status == 410):
                    self.error = error
                    self._on_change()
                    self._stopped.wait(_RETRY_SECONDS)

    def _list(self) -> str:
        items, version = dict[str, T](), ""
        for page in self._api.pages(self._where, self._params):
            version = page["metadata"]["resourceVersion"]
            items |= {
                raw["metadata"]["uid"]: item for raw in page["items"] if (item := self._transform(raw)) is not None
            }
        self._items, self.synced, self.error = items, True, None
        self._on_change()
        return version

    def _watch(self, version: str) -> str:
        options: Params = {"watch": 1, "allowWatchBookmarks": 1, "timeoutSeconds": _WATCH_SECONDS}
        params = {**self._params, **options, "resourceVersion": version}
        self._stream = self._api.stream(self._where, params, _WATCH_SECONDS + 10)
        if self._stopped.is_set():
            self._stream.interrupt()
        for line in self._stream:
            try:
                event = json.loads(line)
            except ValueError:
                raise ApiError("a watch was cut short", 410) from None
            raw = event["object"]
            if event["type"] == "ERROR":
                raise ApiError(raw.get("message", ""), raw.get("code", 500))
            version = raw["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                self._put(raw["metadata"]["uid"], None if event["type"] == "DELETED" else self._transform(raw))
        return version

    def _put(self, uid: str, item: T | None) -> None:
        if item == self._items.get(uid):
            return
        if item is None:
            del self._items[uid]
        else:
            self._items[uid] = item
        self._on_change()
