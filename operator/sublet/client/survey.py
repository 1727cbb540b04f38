"""Reads the facts for an overview: once, or for as long as a dashboard is open."""

import threading
from collections.abc import Iterable
from typing import Any

from sublet.client._kube.http import Api
from sublet.client._kube.informer import Mirror
from sublet.client.errors import Forbidden, SubletError
from sublet.client.facts import SOURCES, Source
from sublet.client.overview import Facts


def scope(api: Api, chosen: str | None, own: str) -> tuple[str | None, dict[str, Source]]:
    """Every namespace if the caller may read them all and has chosen none, and the nodes if they may read those."""

    def allowed(names: Iterable[str]) -> bool:
        try:
            for name in names:
                api.get(SOURCES[name].path(None), {"limit": 1})
        except Forbidden:
            return False
        return True

    namespace = chosen or (None if allowed(name for name in SOURCES if name != "nodes") else own)
    return namespace, {name: source for name, source in SOURCES.items() if name != "nodes" or allowed([name])}


def survey(api: Api, chosen: str | None, own: str) -> Facts:
    namespace, sources = scope(api, chosen, own)
    found: dict[str, Any] = {
        name: list(filter(None, map(source.keep, api.items(source.path(namespace), source.params))))
        for name, source in sources.items()
    }
    return Facts(namespace, **found)


class LiveSurvey:
    def __init__(self, api: Api, chosen: str | None, own: str) -> None:
        self.namespace, sources = scope(api, chosen, own)
        self.changed = threading.Event()
        self._mirrors = {
            name: Mirror(api, source.path(self.namespace), source.keep, self.changed.set, source.params)
            for name, source in sources.items()
        }

    @property
    def synced(self) -> bool:
        return all(mirror.synced for mirror in self._mirrors.values())

    @property
    def error(self) -> SubletError | None:
        return next(filter(None, (mirror.error for mirror in self._mirrors.values())), None)

    def facts(self) -> Facts:
        return Facts(self.namespace, **{name: mirror.items() for name, mirror in self._mirrors.items()})

    def stop(self) -> None:
        for mirror in self._mirrors.values():
            mirror.stop()
