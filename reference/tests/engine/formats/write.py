"""Write the fixture of the current schema version: a file left by a crash, and what was read from it."""

import asyncio
import json
import shutil
import tempfile
from pathlib import Path

from support import ALL_FEATURES, Rig

from errandry import AgentDefinition, RunResult
from errandry.store.formats import SCHEMA_VERSION


async def refuse(message):
    raise ConnectionError


async def chats_at_rest(rig):
    child = await rig.background_child("done", route={"chat": 1}, principal="用户", agent="scout")
    await child.end(RunResult(text="long " * 1000, data={"file": 1}))
    await (await rig.turn()).end("here")
    await (await rig.background_child("dead")).end("unheard")
    await (await rig.turn()).fail()
    await rig.background_child("stopped")
    await rig.bot.stop("stopped")
    await (await rig.user("old", "reset")).end("old reply")
    await rig.bot.reset("reset")
    await (await rig.user("new", "reset")).end()
    rig.on_deliver = refuse
    await (await rig.user("hi", "unsent", idempotency_key="once")).end("unsent reply")
    return ["done", "dead", "stopped", "reset", "unsent"]


async def chat_at_work(rig):
    turn = await rig.user("go", "live")
    middle = await turn.child("middle")
    await middle.spawn("running")
    await middle.call("agent_yield")
    await middle.end("so far")
    await turn.call("agent_spawn_batch", tasks=[{"task": "also running"}, {"task": "queued"}], completion_policy="all")
    await rig.bot.submit("live", "queued message")
    await turn.ctx.record("tool_call", "{}", call_id="open", name="search")


async def main(folder):
    rig, fixture = Rig(folder / "bot.db"), Path(__file__).with_name(f"{SCHEMA_VERSION}.sqlite")
    assert not fixture.exists(), "a fixture is never rewritten"
    scout = AgentDefinition(name="scout", description="Looks around.", tools=("sessions_list",))
    await rig.open(lanes={"subagent": 2}, features=ALL_FEATURES, max_depth=2, max_attempts=1, agents=[scout])
    readings = {
        chat: {
            reader: [model.model_dump(mode="json") for model in await getattr(rig.bot, reader)(chat)]
            for reader in ("history", "tasks", "inbox")
        }
        for chat in await chats_at_rest(rig)
    }
    await chat_at_work(rig)
    await rig.crash()
    shutil.copyfile(rig.path, fixture)
    fixture.with_suffix(".json").write_text(json.dumps(readings, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
