"""Every node and every remote run, and which goes where."""

import asyncio
from collections import OrderedDict
from itertools import count

from errandry.errors import RunEnded
from errandry.executors.context import RunContext
from errandry.executors.remote.link import NodeLink, RemoteRun
from errandry.runtime.clock import Clock
from errandry_spec import wire


class Fleet:
    def __init__(self, welcome: wire.Welcome, clock: Clock) -> None:
        self.welcome = welcome
        self.links: dict[str, NodeLink] = {}
        self.runs: dict[str, RemoteRun] = {}
        self.joined = asyncio.Event()
        self._clock = clock
        self._backlog: dict[frozenset[str], OrderedDict[RemoteRun, int]] = {}  # by needs, with each run's turn
        self._turns = count()

    def link_for(self, hello: wire.HelloParams) -> NodeLink:
        link = self.links.get(hello.link_id or "")
        if link is None:
            link = NodeLink(hello, self._clock, self.welcome.window_seconds, lambda link: self.links.pop(link.id, None))
            self.links[link.id] = link
        return link

    def add(self, context: RunContext) -> RemoteRun:
        run = self.runs[context.run_id] = RemoteRun(context)
        run.outcome.add_done_callback(lambda _: self._remove(run))
        return run

    def enqueue(self, run: RemoteRun, needs: frozenset[str]) -> None:
        self._backlog.setdefault(needs, OrderedDict())[run] = next(self._turns)
        self.dispatch()

    def claim(self, link: NodeLink, run_id: str) -> None:
        """A run goes to the first node that claims it, so a task queue can't make it start twice."""
        run = self.runs.get(run_id)
        if run and run.claimable and not run.placed.done():
            link.place(run)
        elif run_id not in link.runs:
            raise RunEnded(f"{run_id} isn't waiting for a worker")

    def dispatch(self) -> None:
        """Give the oldest run that can be placed to the node with the most room, until none can be."""
        while True:
            choices = [
                (next(iter(line.values())), -room, link.id, needs)
                for needs, line in self._backlog.items()
                for link in self.links.values()
                if (room := link.room) > 0 and needs.issubset(link.hello.capabilities)
            ]
            if not choices:
                return
            _, _, link_id, needs = min(choices)
            run = next(iter(self._backlog[needs]))
            self._dequeue(run)
            if not run.placed.done():
                self.links[link_id].place(run)

    def _dequeue(self, run: RemoteRun) -> None:
        for needs, line in list(self._backlog.items()):
            line.pop(run, None)
            if not line:
                del self._backlog[needs]

    def _remove(self, run: RemoteRun) -> None:
        del self.runs[run.id]
        if run.outcome.cancelled():  # the engine has stopped waiting for it
            run.cancel("run_ended")
        if run.link:
            run.link.release(run)
            self.dispatch()
        else:
            self._dequeue(run)
