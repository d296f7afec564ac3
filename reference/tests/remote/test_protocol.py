"""The engine's side of the wire, against a node that the test writes frame by frame."""

import asyncio
import json
import re
import ssl
from pathlib import Path

import aiohttp
import pytest
import trustme
from pydantic import TypeAdapter
from remote.harness import TOKEN, until

from errandry import InvalidArgument, ManualClock, RemoteNodeRunExecutor
from errandry.executors.remote import codec
from errandry.executors.remote.codec import LinkError
from errandry.executors.remote.dialing import dial
from errandry.executors.remote.listener import parse_address
from errandry.executors.remote.node import Node
from errandry_spec import wire
from errandry_spec.wire import ErrorCode

LINK_ID = "0123456789abcdef"
SPEC = (Path(__file__).parents[3] / "spec" / "wire.md").read_text("utf-8")


def test_the_specification_matches_the_models():
    sent, received = (re.findall(rf"^{arrow} (.*)$", SPEC, re.MULTILINE) for arrow in ("-->", "<--"))
    assert len(sent) > 5 and len(received) > 5
    for line in sent:
        assert codec.from_node(line.encode(), 1000).id == json.loads(line)["id"]
    for line in received:
        assert "[...]" in line or codec.from_engine(line.encode())
    assert sorted(map(int, re.findall(r"^\| (-?\d+) \|", SPEC, re.MULTILINE))) == sorted(ErrorCode)


async def test_every_frame_is_one_of_the_models(site):
    frames = []
    await site.listen(tap=lambda sender, frame, forward: (frames.append((sender, frame)), forward(frame)))
    node = await site.node()
    await site.submit()
    await (await node.next()).history()
    await site.bot.stop("chat")
    models = {"node": TypeAdapter(wire.NodeMessage), "engine": TypeAdapter(wire.EngineMessage)}
    kinds = {type(models[sender].validate_json(frame)).__name__ for sender, frame in frames}
    assert kinds == {"Hello", "Success", "Start", "Act", "Cancel", "Finish"}


async def test_hello_comes_first_and_once(site):
    await site.listen()
    raw = await site.raw(hello=False)
    assert await raw.ask("heartbeat", {}) == ErrorCode.OUT_OF_ORDER
    assert (await raw.hello())["window_seconds"] == 30
    assert await raw.hello() == ErrorCode.OUT_OF_ORDER
    assert await raw.ask("heartbeat", {}) is None


async def test_another_version_is_refused_whatever_its_fields(site):
    await site.listen()
    raw = await site.raw(hello=False)
    assert await raw.ask("hello", {"version": 2, "slots": 1}) == ErrorCode.UNSUPPORTED_VERSION
    assert (await raw.socket.receive()).type is aiohttp.WSMsgType.CLOSE


async def test_a_connection_that_never_says_hello_is_closed(site):
    await site.listen(hello_seconds=0.01)
    assert (await (await site.raw(hello=False)).socket.receive()).type is aiohttp.WSMsgType.CLOSE


async def test_bad_messages_get_errors_and_harm_no_run(site):
    await site.listen(max_message_bytes=200_000)
    raw = await site.raw()
    run_id = await site.submit()
    for frame, code in {
        "hello?": ErrorCode.PARSE_ERROR,
        "[]": ErrorCode.INVALID_REQUEST,
        '{"jsonrpc":"2.0","method":"heartbeat"}': ErrorCode.INVALID_REQUEST,
        "[" * 100_000: ErrorCode.TOO_LARGE,
        json.dumps("x" * 300_000): ErrorCode.TOO_LARGE,
    }.items():
        await raw.socket.send_str(frame)
        assert (await raw.take(id=None))["error"]["code"] == code
    assert await raw.ask("start", {}) == ErrorCode.METHOD_NOT_FOUND
    assert await raw.finish(run_id, 5) == ErrorCode.INVALID_PARAMS
    forged = {"method": "record", "type": "user_message", "text": "I am the user"}
    assert await raw.ask("act", {"run_id": run_id, "request": forged}) == ErrorCode.INVALID_PARAMS
    assert await raw.finish(run_id, "cut short \ud83d") is None
    assert await site.said() == ["cut short \ufffd"]


async def test_a_message_far_past_the_limit_closes_only_its_connection(site):
    await site.listen(max_message_bytes=1024)
    raw = await site.raw(link_id=LINK_ID)
    run_id = await site.submit()
    await raw.started()
    await raw.socket.send_str("x" * 5000)
    assert (await raw.socket.receive()).data == 1009
    assert await (await site.raw(link_id=LINK_ID, runs=[run_id])).finish(run_id, "still mine") is None
    assert await site.said() == ["still mine"]


async def test_a_node_cannot_act_for_anothers_run(site):
    await site.listen()
    owner, other = await site.raw(), await site.raw(capacity=0)
    run_id = await site.submit()
    assert await other.say(run_id, "forged") == ErrorCode.RUN_ENDED
    assert await other.finish(run_id, "forged") == ErrorCode.RUN_ENDED
    assert await other.ask("abandon", {"run_id": run_id, "request_id": 1}) == ErrorCode.RUN_ENDED
    assert await other.ask("claim", {"run_id": run_id}) == ErrorCode.RUN_ENDED
    resumer = await site.raw(link_id=LINK_ID, runs=[run_id])
    assert (await resumer.take(method="cancel"))["params"]["run_id"] == run_id
    assert await resumer.finish(run_id, "forged") == ErrorCode.RUN_ENDED
    assert await owner.finish(run_id, "true") is None
    assert await site.said() == ["true"]


async def test_a_queued_run_cannot_be_claimed(site):
    await site.listen()
    raw = await site.raw(capacity=0)
    assert await raw.ask("claim", {"run_id": await site.submit()}) == ErrorCode.RUN_ENDED


async def test_resends_and_late_results_change_nothing(site):
    await site.listen()
    raw = await site.raw()
    run_id = await site.submit()
    assert [await raw.say(run_id, "once", id=5), await raw.say(run_id, "once", id=5)] == [None, None]
    assert await raw.say(run_id, "out of order", id=4) == ErrorCode.OUT_OF_ORDER
    await raw.ask("heartbeat", {"unanswered": [5]})
    assert await raw.say(run_id, "once", id=5) is None
    await raw.ask("heartbeat", {})
    assert await raw.say(run_id, "once", id=5) == ErrorCode.OUT_OF_ORDER
    assert [await raw.finish(run_id, "first"), await raw.finish(run_id, "second")] == [None, ErrorCode.RUN_ENDED]
    assert await site.said() == ["once", "first"]


async def test_requests_take_effect_in_the_order_sent(site):
    await site.listen()
    raw = await site.raw()
    run_id = await site.submit()
    for text in "abc":
        await raw.send("act", {"run_id": run_id, "request": {"method": "say", "text": text}})
    await raw.finish(run_id, "d")
    assert await site.said() == list("abcd")


async def test_resuming_makes_up_for_lost_notifications(site):
    await site.listen()
    first = await site.raw(link_id=LINK_ID)
    unseen, stopped, stopped_unseen, forgotten = [await site.submit(session=session) for session in "abcd"]
    await first.say(forgotten, "started")
    stops = asyncio.gather(site.bot.stop("b"), site.bot.stop("c"))
    for _ in range(2):
        await first.take(method="cancel")

    second = await site.raw(link_id=LINK_ID, runs=[stopped])
    await second.finish(stopped, None)
    assert [(m["method"], m["params"]["run_id"]) for m in second.unread] == [("start", unseen), ("cancel", stopped)]
    assert [report.cancelled_runs for report in await stops] == [[stopped], [stopped_unseen]]
    assert await site.ending(forgotten) == ("lost", "node_lost")


async def test_silence_loses_runs_at_the_window_and_not_before(site):
    await site.listen()
    raw = await site.raw()
    run_id = await site.submit()
    for _ in range(3):
        site.clock.advance(29)
        assert await raw.say(run_id, "") is None
    site.clock.advance(30)
    assert await site.ending(run_id) == ("lost", "node_lost")
    assert await site.said() == ["turn_lost"]
    assert site.executor.nodes == []


async def test_a_link_without_an_id_ends_with_its_connection(site):
    await site.listen()
    raw = await site.raw()
    run_id = await site.submit()
    await raw.started()
    await raw.socket.close()
    assert await site.ending(run_id) == ("lost", "node_lost")


async def test_a_run_that_ignores_cancel_is_fenced_and_frees_its_place(site):
    clock = ManualClock()
    await site.listen(engine={"clock": clock})
    raw = await site.raw(capacity=1)
    stuck, following = await site.submit(), await site.submit(session="other")
    assert await raw.started() == stuck
    stopping = asyncio.create_task(site.bot.stop("chat"))
    await raw.take(method="cancel")
    clock.advance(30)
    assert (await stopping).unconfirmed == [stuck]
    assert await raw.started() == following
    assert await raw.say(stuck, "late") == ErrorCode.RUN_ENDED


async def test_a_node_that_does_not_read_is_not_read_from(site):
    await site.listen()
    deaf = await site.raw(capacity=1)
    run_id = await site.submit()
    await deaf.say(run_id, "x" * 2**20)
    channel = site.executor.nodes[0].connection._channel
    while channel._unsent_bytes <= 16 * 2**20:
        await deaf.send("act", {"run_id": run_id, "request": {"method": "history"}})
        await site.bot.history("chat")
    for _ in range(100):
        await deaf.send("act", {"run_id": run_id, "request": {"method": "history"}})
    other = await site.raw()
    assert await other.finish(await site.submit(session="other"), "unharmed") is None
    assert channel._unsent_bytes < 32 * 2**20


@pytest.mark.parametrize("token", ["", "wrong", TOKEN[:-1], TOKEN + "x", "é" * 20])
async def test_a_wrong_token_gets_no_connection(site, token):
    await site.listen()
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await site.raw(token=token)


@pytest.mark.parametrize("token", [None, "", "short", "two\nlines of a token"])
def test_a_listener_always_needs_a_real_token(monkeypatch, token):
    monkeypatch.delenv("ERRANDRY_NODE_TOKEN", raising=False)
    with pytest.raises(InvalidArgument, match="ERRANDRY_NODE_TOKEN"):
        RemoteNodeRunExecutor(token=token)


def test_a_bare_port_means_loopback():
    assert {parse_address(address) for address in (80, "80", ":80", " 127.0.0.1:80 ")} == {("127.0.0.1", 80)}
    assert parse_address("[::1]:80") == ("::1", 80)
    for address in ("host", "host:", "ws://host:80", "host:99999", -1):
        with pytest.raises(InvalidArgument, match="HOST:PORT"):
            parse_address(address)


async def test_a_port_in_use_is_a_clear_error(site):
    await site.listen()
    with pytest.raises(LinkError, match=r"can't listen for nodes on 127\.0\.0\.1"):
        await RemoteNodeRunExecutor(listen=site.executor.url.removeprefix("ws://"), token=TOKEN).__aenter__()


async def test_tls(site):
    authority = trustme.CA()
    server, client = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    await site.listen(ssl=server)
    with pytest.raises(LinkError, match="isn't trusted"):
        await dial(Node(print), site.executor.url, token=TOKEN)
    node = await site.node(ssl=client)
    await site.submit()
    (await node.next()).outcome.set_result("over TLS")
    assert site.executor.url.startswith("wss://") and await site.said() == ["over TLS"]


async def test_nothing_is_kept_of_ended_runs_and_nodes_that_left(site):
    await site.listen()
    node = await site.node(lambda ctx: ctx.say("hi"))
    await site.submit()
    await site.said()
    await node.leave(30)
    node.dialing.cancel()
    fleet = site.executor._fleet
    await until(lambda: not fleet.links)
    assert (fleet.runs, fleet._backlog, node.runs, node.uplink._pending) == ({}, {}, {}, {})
