"""A run as a case directs it.

Most verbs script the model, and wait for the executor to follow; if it doesn't, they blame the requirement that
it broke. `tries` and `opens` act as the run directly, for calls that a loop may rightly refuse to forward.
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from errandry import AgentRun, Item, RunContext, RunResult
from errandry_conformance.expectations import Unmet, expect, shown
from errandry_conformance.handover import Handover
from errandry_conformance.model import REFUSAL, Json, ModelCall, Reply

if TYPE_CHECKING:
    from errandry_conformance.kit import Kit


class Turn(Handover):
    def __init__(self, kit: "Kit", run: AgentRun, ctx: RunContext) -> None:
        super().__init__(kit.stage, kit.timeline, f"{run.kind} {len(kit.turns) + 1}", run, ctx)
        self._kit = kit
        self.run_id, self.session, self.task_id = run.run_id, run.session_id, run.task_id or ""
        self.claimed = False

    @property
    def events(self) -> list[Item]:
        return [item for item in self.ctx.inputs if item.type not in ("user_message", "task")]

    @property
    def event(self) -> Item:
        expect(f"the number of events given to {self.name}", len(self.events), 1)
        return self.events[0]

    @property
    def texts(self) -> list[str]:
        """Of its inputs."""
        return [item.text for item in self.ctx.inputs]

    @property
    def cancelled(self) -> bool:
        return self.ctx.cancellation.cancelled

    async def until(
        self, holds: Callable[[], object], expected: str, blame: str | None, seconds: float | None = None
    ) -> None:
        """Wait for the executor to do something in this run, which it can't once the run has ended."""
        await self._kit.wait(lambda: holds() or self.reported, blame, seconds)
        if not holds():
            if self.cancelled:
                raise Unmet(f"{self.name} to go on", f"the orchestrator cancelled it: {self.ctx.cancellation.reason}")
            raise Unmet(f"{self.name} {expected}", self.standing, blame)

    async def thinking(self, seconds: float | None = None) -> ModelCall:
        """The model call that the script has yet to answer."""
        script = self.script
        expected, blame = ("to call the model again", "LOOP-3") if script.replies else ("to call the model", "RUN-1")
        if not script.replies and len(self._kit.turns) > 1 and "RUN-4" in self._kit.stage.broken:
            blame = "RUN-4"
        await self.until(lambda: len(script.steps) > len(script.replies), expected, blame, seconds)
        await self.until(self.accepted.is_set, "to be started without waiting for its end", "RUN-3")
        return script.calls[-1]

    async def replies(self, reply: Reply, *, thereafter: Reply | None = None) -> None:
        await self.thinking()
        self.script.add(reply, thereafter=thereafter)

    async def begins(self, name: str, /, **arguments: Any) -> asyncio.Future[Any]:
        """The model calls a tool. Gives the result to come."""
        return await self._forwarded(name, arguments)

    async def calls(self, name: str, /, **arguments: Any) -> Json:
        """The model calls a tool, which doesn't wait, and is called again with the result."""
        result = await self._kit.result(await self.begins(name, **arguments), name)
        await self.thinking()
        return dict(result)

    async def queues(self, task: str = "an errand", **arguments: Any) -> Json:
        """The model spawns a sub-agent, which needn't start."""
        result = await self.calls("agent_spawn", task=task, **arguments)
        expect("the spawn's error", result.get("error"), None)
        return result

    async def spawns(self, task: str = "an errand", **arguments: Any) -> "Turn":
        """The model spawns a sub-agent. Gives its first run."""
        return await self._kit.next_turn((await self.queues(task, **arguments))["child_session_id"])

    async def spawns_in_foreground(self, **arguments: Any) -> tuple[asyncio.Task[Any], "Turn"]:
        """Gives the call, which waits, and the child."""
        call = await self.opens("agent_spawn", task="an errand to wait for", mode="foreground", **arguments)
        expect("the foreground spawn's early result", call.done() and call.result(), False)
        return call, await self._kit.next_turn((await self._kit.bot.tasks(self.session))[-1].child_session_id)

    async def yields(self, **arguments: Any) -> None:
        """The model yields, and the turn ends in silence."""
        self.substitute = RunResult()
        call = await self._forwarded("agent_yield", arguments, thereafter=Reply("waiting"))
        expect(
            "the yield's result", await self._kit.result(call, "agent_yield"), {"status": "yielded", "end_turn": True}
        )
        await self.ended("RUN-5")

    async def answers(self, text: str = "done", *, tokens: tuple[int, int] = (0, 0)) -> None:
        await self.replies(Reply(text, tokens=tokens), thereafter=Reply(text))
        result = await self.ended("RUN-5")
        expect(
            f"the result of {self.name}",
            (result.status, result.text or result.error),
            ("succeeded", text),
            blame="RUN-5",
        )

    async def fails(self) -> None:
        """The model refuses this call, and any retry."""
        await self.replies(REFUSAL, thereafter=REFUSAL)
        expect(f"the status of {self.name}", (await self.ended("RUN-6")).status, "failed", blame="RUN-6")

    async def ends_as(self, **result: Any) -> None:
        """End with a result that a loop can't be scripted to give."""
        self.substitute = RunResult(**result)
        await self.replies(Reply("over"), thereafter=Reply("over"))
        await self.ended("RUN-5")

    async def ended(self, blame: str) -> RunResult:
        """The executor's word on the run, once the orchestrator has acted on it."""
        await self._kit.wait(lambda: self.reported, blame)
        if self.reported is None:
            raise Unmet(f"{self.name} to end", self.standing, blame)
        await self._kit.settle()
        return self.reported

    async def drops_its_model_call(self) -> None:
        if not await self._kit.wait(lambda: not self.is_thinking, "CANCEL-1"):
            raise Unmet(f"{self.name} to drop its model call on being cancelled", "the call is still open", "CANCEL-1")

    async def opens(self, name: str, /, **arguments: Any) -> asyncio.Task[Any]:
        self._kit.timeline.note("case", f"{self.name}: call {name} {shown(arguments)}")
        return await self._kit.begin(self.ctx.call(name, arguments))

    async def tries(self, name: str, /, **arguments: Any) -> Json:
        return dict(await self._kit.result(await self.opens(name, **arguments), name))

    async def _forwarded(self, name: str, arguments: Json, thereafter: Reply | None = None) -> asyncio.Future[Any]:
        earlier = len(self.tool_calls)
        await self.replies(Reply(calls=[(name, arguments)]), thereafter=thereafter)
        await self.until(lambda: self.tool_calls[earlier:], f"to forward the call of {name}", "LOOP-2")
        await self._kit.settle()
        forwarded = [(call.name, call.arguments) for call in self.tool_calls[earlier:]]
        expect(f"the calls that {self.name} forwarded", forwarded, [(name, arguments)], blame="LOOP-2")
        return self.tool_calls[earlier].result
