"""The agent of the nodes and workers that tests start as processes. A message or a task is a command."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

print("printed at import")


def note(ctx, what):
    """Kept outside the engine, so that tests see what really ran."""
    with Path(os.environ["AGENT_LOG"]).open("a") as log:
        log.write(json.dumps({"what": what, "run_id": ctx.run_id, "pid": os.getpid()}) + "\n")


async def agent(ctx):
    if ctx.trigger == "continuation":
        return " ".join(f"{item.status}:{item.text}" for item in ctx.inputs)
    command, _, rest = ctx.inputs[0].text.partition(" ")
    note(ctx, "started")
    try:
        return await obey(ctx, command, rest)
    except asyncio.CancelledError:
        note(ctx, f"cancelled:{ctx.cancellation.reason}")
        raise


async def obey(ctx, command, rest):
    match command:
        case "spawn":
            await ctx.call("agent_spawn", {"task": rest})
            return None
        case "await":
            child = await ctx.call("agent_spawn", {"task": rest})
            return (await ctx.call("agent_wait", {"task_id": child["task_id"], "timeout_seconds": 60}))["summary"]
        case "hang":
            note(ctx, "hanging")
            await asyncio.Event().wait()
        case "ask":
            return await ctx.ask(rest)
        case "work":
            await ctx.record("reasoning_summary", "thinking")
            await asyncio.sleep(float(rest))
        case "noisy":
            print("printed by the agent")
            os.write(1, b"written to descriptor 1\n")
            subprocess.run([sys.executable, "-c", "import sys; print('by a child', sys.stdin.read())"], check=True)
    return rest
