"""Both framework adapters conform: the real SDKs, through the scripted endpoint, over HTTP."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from errandry import LocalExecutor


def executor(agent):
    local = LocalExecutor(agent)
    local.capabilities = {"steering", "usage"}
    return local


def with_pydantic_ai(_):
    from pydantic_ai import Agent

    from errandry.integrations.pydantic_ai import adapt

    return executor(adapt(Agent("openai-chat:scripted")))


def with_agents(_):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig
    from openai import AsyncOpenAI

    from errandry.integrations.openai_agents import adapt

    agent = Agent("bot", model=OpenAIChatCompletionsModel("scripted", AsyncOpenAI()))
    return executor(adapt(agent, run_config=RunConfig(tracing_disabled=True)))


@pytest.mark.timeout(300)
@pytest.mark.parametrize("sdk", ["pydantic_ai", "agents"])
def test_the_adapter_passes_the_whole_suite(sdk, tmp_path):
    pytest.importorskip(sdk)
    report = tmp_path / "report.json"
    command = ["-m", "errandry_conformance", "--executor", f"test_adapters:with_{sdk}", "--json", str(report)]
    quiet = os.environ | {"PYDANTIC_AI_NO_BANNER": "1", "OPENAI_AGENTS_DISABLE_TRACING": "1", "PYTHONUTF8": "1"}
    done = subprocess.run(
        [sys.executable, *command], cwd=Path(__file__).parent, env=quiet, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    cases = json.loads(report.read_text(encoding="utf-8"))["cases"]
    assert [case["id"] for case in cases if case["outcome"] == "failed"] == []
    passed = {id for case in cases if case["outcome"] == "passed" for id in case["requirements"]}
    assert passed >= {"LOOP-4", "LOOP-7", "LOOP-8", "VIEW-1", "VIEW-7", "CANCEL-1"}
