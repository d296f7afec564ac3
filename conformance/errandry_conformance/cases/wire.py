"""The orchestrator on the wire. The kit plays the node here, so the executor under test has no part."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

import aiohttp

from errandry.executors.remote.channel import Channel
from errandry.executors.remote.executor import RemoteNodeRunExecutor
from errandry_conformance.case import case
from errandry_conformance.expectations import expect
from errandry_conformance.kit import Kit
from errandry_conformance.model import Json
from errandry_spec.wire import VERSION, ErrorCode

_WINDOW = 30
_TOKEN = secrets.token_hex(16)


class PlayedNode:
    """A node of capacity 1, in memory."""

    def __init__(self, kit: Kit) -> None:
        self._kit = kit
        self._frames: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._heard: list[Json] = []

    async def join(self, **hello: Any) -> None:
        assert isinstance(self._kit.stage.executor, RemoteNodeRunExecutor)
        await self._kit.begin(self._kit.stage.executor.serve(Channel(self._read(), self._write)))
        await self.asks(1, "hello", version=VERSION, capacity=1, **hello)

    async def is_given_a_run(self, session: str | None = None) -> str:
        """Gives the orchestrator's id for the run."""
        run = await self._kit.submit(session=session)
        await self._kit.settle()
        [self.run_id] = [message["params"]["run_id"] for message in self._heard if message.get("method") == "start"]
        return run.run_id

    async def sends(self, frame: bytes | None) -> Any:
        """Gives the result that answers the frame, or the error's code. None hangs up."""
        earlier = len(self._heard)
        self._kit.timeline.note("executor", f"the node sends {frame!r}")
        self._frames.put_nowait(frame)
        await self._kit.settle()
        answer = next((message for message in self._heard[earlier:] if "id" in message), None)
        if answer is None:
            return "no answer"
        return ErrorCode(answer["error"]["code"]) if "error" in answer else answer["result"]

    async def asks(self, id: int, method: str, **params: Any) -> Any:
        return await self.sends(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode())

    async def finishes(self, id: int, text: str) -> Any:
        return await self.asks(id, "finish", run_id=self.run_id, result={"text": text})

    async def calls_echo(self, id: int) -> Any:
        return await self.asks(id, "act", run_id=self.run_id, request={"method": "call", "name": "echo"})

    async def _read(self) -> AsyncIterator[bytes]:
        while frame := await self._frames.get():
            yield frame

    async def _write(self, frames: list[bytes]) -> None:
        self._heard += map(json.loads, frames)


@asynccontextmanager
async def on_the_wire(outer: Kit, **hello: Any) -> AsyncIterator[tuple[Kit, PlayedNode]]:
    executor = RemoteNodeRunExecutor(listen=0, token=_TOKEN, clock=outer.clock, window_seconds=_WINDOW)
    kit = Kit(replace(outer.stage, executor=executor))
    kit.clock, kit.timeline = outer.clock, outer.timeline
    async with kit, executor:
        node = PlayedNode(kit)
        await node.join(**hello)
        yield kit, node
        await kit.check_journal()


@case("WIRE-1", tags=["A4"])
async def silent_node_loses_its_run(outer: Kit) -> None:
    """A heartbeat renews the window. The result that comes after it has lapsed is refused."""
    async with on_the_wire(outer) as (kit, node):
        run_id = await node.is_given_a_run()
        await kit.advance(_WINDOW - 1)
        await node.asks(2, "heartbeat")
        await kit.advance(_WINDOW - 1)
        await kit.expect_run(run_id, "active")
        await kit.advance(1)
        await node.finishes(3, "too late")
        await kit.expect_run(run_id, "lost", "node_lost")
        expect("the replies", kit.host.replies, [])


@case("WIRE-1", tags=["A4"])
async def killed_node_loses_its_run(outer: Kit) -> None:
    """A node that could have resumed hangs up, and never comes back. Its run isn't given to another."""
    async with on_the_wire(outer, link_id=secrets.token_hex(16)) as (kit, node):
        run_id = await node.is_given_a_run()
        await PlayedNode(kit).join()
        await node.sends(None)
        await kit.advance(_WINDOW - 1)
        await kit.expect_run(run_id, "active")
        await kit.advance(1)
        await kit.expect_run(run_id, "lost", "node_lost")


@case("WIRE-2", tags=["A1"])
async def duplicate_result_changes_nothing(outer: Kit) -> None:
    """A node sends its result twice, and then a different one."""
    async with on_the_wire(outer) as (kit, node):
        await node.is_given_a_run()
        for id, text in ((2, "first"), (2, "first"), (3, "second")):
            await node.finishes(id, text)
        expect("the replies", kit.host.replies, ["first"])


@case("WIRE-3", tags=["C1"])
async def resent_call_runs_once(outer: Kit) -> None:
    """A node sends a tool call again under the same id."""
    async with on_the_wire(outer) as (kit, node):
        await node.is_given_a_run()
        answers = [await node.calls_echo(2), await node.calls_echo(2)]
        expect("the answers", answers, [{"reversed": "", "principal": None}] * 2)
        expect("the number of times the tool ran", len(kit.host.echoed), 1)


@case("SIGNAL-7", tags=["A1", "A4"])
async def steering_abandoned_in_transit_goes_back(outer: Kit) -> None:
    """A node gives up on a take whose answer the orchestrator has sent."""
    async with on_the_wire(outer) as (kit, node):
        await node.is_given_a_run()
        await kit.submit("and also", mode="steer")
        kit.turns[0].steerable = True
        taken = await node.asks(2, "act", run_id=node.run_id, request={"method": "take_steering"})
        expect("what the take got", [item["text"] for item in taken], ["and also"])
        await node.asks(3, "heartbeat")
        await node.asks(4, "abandon", run_id=node.run_id, request_id=2)
        await node.finishes(5, "done")
        expect("the inputs of each run", [turn.texts for turn in kit.turns], [["hello"], ["and also"]])


@case("WIRE-4", tags=["C2"])
async def node_acts_only_for_its_own_runs(outer: Kit) -> None:
    """A second node has learnt the id of the first one's run."""
    async with on_the_wire(outer) as (kit, node):
        run_id = await node.is_given_a_run()
        other = PlayedNode(kit)
        await other.join()
        other.run_id = node.run_id
        expect("the answers", [await other.calls_echo(2), await other.finishes(3, "mine")], [ErrorCode.RUN_ENDED] * 2)
        await kit.expect_run(run_id, "active")


@case("WIRE-5")
async def malformed_messages_get_errors(outer: Kit) -> None:
    """One node sends junk, an unknown method, bad parameters and a second hello. Another's run goes on."""
    async with on_the_wire(outer) as (kit, node):
        await node.is_given_a_run()
        rude = PlayedNode(kit)
        await rude.join()
        expect("the answer to junk", await rude.sends(b"\xff{"), ErrorCode.PARSE_ERROR)
        expect("the answer to a list", await rude.sends(b"[]"), ErrorCode.INVALID_REQUEST)
        expect("the answer to an unknown method", await rude.asks(2, "dance"), ErrorCode.METHOD_NOT_FOUND)
        expect("the answer to bad parameters", await rude.asks(3, "finish"), ErrorCode.INVALID_PARAMS)
        hello = await rude.asks(4, "hello", version=VERSION, capacity=1)
        expect("the answer to a second hello", hello, ErrorCode.OUT_OF_ORDER)
        await node.finishes(2, "unharmed")
        expect("the replies", kit.host.replies, ["unharmed"])


@case("WIRE-6")
async def listener_needs_the_token(kit: Kit) -> None:
    """Nodes dial with no token, a wrong one and the right one."""
    statuses = []
    async with RemoteNodeRunExecutor(listen=0, token=_TOKEN) as executor, aiohttp.ClientSession() as http:
        for headers in ({}, {"Authorization": f"Bearer {'0' * 32}"}, {"Authorization": f"Bearer {_TOKEN}"}):
            try:
                async with http.ws_connect(executor.url or "", headers=headers):
                    statuses.append(101)
            except aiohttp.WSServerHandshakeError as error:
                statuses.append(error.status)
    expect("the HTTP statuses", statuses, [401, 401, 101])
