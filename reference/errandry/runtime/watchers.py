"""Who waits to hear of what."""

import asyncio
from collections.abc import Iterable
from typing import Any

from errandry.errors import ErrandryError


def resolve(futures: Iterable[asyncio.Future[Any]], value: object) -> None:
    for future in futures:
        if future.done():
            continue
        if isinstance(value, ErrandryError):
            future.set_exception(value)
            future.exception()  # a watcher may leave without looking
        else:
            future.set_result(value)


class Watchers(dict[object, set[asyncio.Future[Any]]]):
    def settle(self, key: object, value: object) -> None:
        if key in self:
            resolve(self.pop(key), value)

    def fail_all(self, error: ErrandryError) -> None:
        for key in list(self):
            self.settle(key, error)


class Watch:
    """A `with` block's future for the value that `key` is next settled with."""

    __slots__ = ("_future", "_key", "_watchers")

    def __init__(self, watchers: Watchers, key: object) -> None:
        self._watchers, self._key = watchers, key

    def __enter__(self) -> asyncio.Future[Any]:
        self._future = asyncio.get_running_loop().create_future()
        self._watchers.setdefault(self._key, set()).add(self._future)
        return self._future

    def __exit__(self, *exception: object) -> None:
        if futures := self._watchers.get(self._key):
            futures.discard(self._future)
            if not futures:
                del self._watchers[self._key]
