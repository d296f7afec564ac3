import asyncio

from pydantic_ai import Agent

from errandry import Orchestrator
from errandry.integrations.pydantic_ai import adapt


async def main() -> None:
    agent = adapt(Agent("openai:gpt-6-luna", instructions="Give slow work to sub-agents."))
    async with Orchestrator("bot.db", agent, deliver=lambda message: print(message.text)) as bot:
        await bot.submit("chat:42", "Compare three laptops, with one sub-agent for each.")
        await bot.idle()


asyncio.run(main())
