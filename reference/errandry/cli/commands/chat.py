"""`chat`."""

from argparse import Namespace
from importlib.util import find_spec
from typing import Any

from errandry.errors import ErrandryError


def register(commands: Any) -> None:
    parser = commands.add_parser("chat", help=chat.__doc__, description=chat.__doc__)
    model = "PROVIDER:MODEL as pydantic-ai names it; with --base-url, the server's name for its model"
    parser.add_argument("--model", required=True, metavar="NAME", help=model)
    server = "an OpenAI-compatible server, such as http://localhost:8080/v1; its key, if any, goes in ERRANDRY_API_KEY"
    parser.add_argument("--base-url", metavar="URL", help=server)
    parser.add_argument("--instructions", metavar="TEXT", help="the system prompt")
    parser.add_argument("--db", metavar="FILE", help="keep the conversation in this file (default: forget it on exit)")
    parser.set_defaults(run=chat)


async def chat(arguments: Namespace) -> int:
    """Talk to a model that can start sub-agents."""
    if not all(map(find_spec, ("pydantic_ai", "openai", "prompt_toolkit"))):
        raise ErrandryError('chat needs its extra; in the clone, run: pip install ".[chat]"')
    from errandry.cli import chat_model, chat_screen

    agent = chat_model.agent(arguments.model, arguments.base_url, arguments.instructions)
    return await chat_screen.converse(agent, arguments.db)
