"""Setting the stage: the scripted model, and the executor or the node under test."""

import asyncio
import inspect
import os
import secrets
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from errandry import Agent, AgentRunExecutor, ErrandryError, ManualClock
from errandry.executors.loading import load_callable
from errandry.executors.remote.executor import RemoteNodeRunExecutor
from errandry.executors.remote.listener import TOKEN_VARIABLE, parse_address
from errandry_conformance import endpoint
from errandry_conformance.agent import agent
from errandry_conformance.model import ScriptedModel
from errandry_conformance.settings import Settings
from errandry_conformance.stage import RUNS_PER_CASE, Stage
from errandry_conformance.wiretap import MAX_MESSAGE_BYTES, Wiretap

Factory = Callable[[Agent], Any]
"""Gives an executor, or an async context manager of one."""


class Untestable(Exception):
    """There is no executor to test."""


@asynccontextmanager
async def staged(
    settings: Settings, factory: Factory | None = None, tell: Callable[[str], object] = print
) -> AsyncIterator[Stage]:
    """`factory` stands in for `settings.executor`. `tell` is given what the user needs to connect a node."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="errandry-", ignore_cleanup_errors=True)))
        model, wiretap = ScriptedModel(), None
        try:
            url = await stack.enter_async_context(endpoint.serving(model, *parse_address(settings.model_address)))
            if settings.is_node:
                wiretap = await _node(stack, settings, url, tell)
                executor, declared = wiretap.executor, _capabilities(wiretap.executor, settings)
            else:
                factory = factory or load_callable(settings.executor)
                executor, declared = await _executor(stack, settings, factory)
        except (ErrandryError, OSError) as error:
            raise Untestable(str(error)) from error
        yield Stage(executor, model, settings, folder, {*declared, *settings.capability}, wiretap)


async def _executor(stack: AsyncExitStack, settings: Settings, factory: Factory) -> tuple[Any, set[str]]:
    try:
        async with asyncio.timeout(settings.start_timeout) as limit:
            made = factory(agent)
            if inspect.isawaitable(made):
                made = await made
            if isinstance(made, AbstractAsyncContextManager):
                made = await stack.enter_async_context(made) or made
    except Exception as error:
        why = f"took over {settings.start_timeout:g} s" if limit.expired() else f"raised {error!r}"
        raise Untestable(f"the factory {why}") from error
    if not isinstance(made, AgentRunExecutor):
        raise Untestable(f"the factory gave a {type(made).__name__}, not an executor with `start` and `cancel`")
    return made, set(getattr(made, "capabilities", ()))


async def _node(stack: AsyncExitStack, settings: Settings, model_url: str, tell: Callable[[str], object]) -> Wiretap:
    path = settings.transcript
    wiretap = Wiretap(stack.enter_context(Path(path).open("w", buffering=1, encoding="utf-8")) if path else None)  # noqa: SIM115
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_hex(16)
    wiretap.executor = executor = RemoteNodeRunExecutor(
        command=None if settings.command is None else _argv(settings.command),
        listen=settings.listen,
        token=token,
        clock=ManualClock(),  # which stands still, so that a busy machine never loses the node
        window_seconds=settings.timeout,
        hello_seconds=settings.start_timeout,
        max_message_bytes=MAX_MESSAGE_BYTES,
        tap=wiretap,
    )
    await stack.enter_async_context(executor)
    if settings.listen is not None:
        secret = "" if os.environ.get(TOKEN_VARIABLE) else f" {TOKEN_VARIABLE}={token}"
        tell(f"Waiting for a node at {executor.url} with OPENAI_BASE_URL={model_url}{secret}")
        try:
            await asyncio.wait_for(executor.wait_for_nodes(), settings.start_timeout)
        except TimeoutError:
            raise Untestable(f"no node said hello within {settings.start_timeout:g} s") from None
    return wiretap


def _argv(command: str) -> list[str]:
    try:
        return (
            [word.strip('"') for word in shlex.split(command, posix=False)] if os.name == "nt" else shlex.split(command)
        )
    except ValueError as error:
        raise Untestable(f"can't read the command: {error}") from None


def _capabilities(executor: RemoteNodeRunExecutor, settings: Settings) -> set[str]:
    if not executor.nodes:
        raise Untestable("the node left as soon as it had said hello")
    hello = executor.nodes[0].hello
    if hello.capacity < RUNS_PER_CASE:
        raise Untestable(f"the node's capacity is {hello.capacity}, and a case needs {RUNS_PER_CASE}")
    return {*hello.capabilities, *(["resume"] if hello.link_id and settings.listen is not None else [])}
