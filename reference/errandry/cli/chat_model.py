"""The agent behind `errandry chat`, whose failures are each one line for a person."""

import logging
import os

import pydantic_ai
from pydantic import HttpUrl, ValidationError
from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError, UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from errandry.errors import InvalidArgument
from errandry.executors.context import RunContext
from errandry.executors.protocol import Agent
from errandry.integrations.pydantic_ai import adapt
from errandry_spec.models import RunResult

INSTRUCTIONS = "You are a helpful assistant in a terminal. Write plain text, in the user's language."


def agent(name: str, base_url: str | None, instructions: str | None) -> Agent:
    pydantic_ai.BANNER_ENABLED = False  # it would also look for updates
    logging.captureWarnings(True)
    logging.getLogger().addHandler(logging.NullHandler())  # or each failure would print its traceback too
    model = _model(name, base_url)
    adapted = adapt(pydantic_ai.Agent(model, instructions=instructions or INSTRUCTIONS))

    async def explained(ctx: RunContext) -> RunResult:
        try:
            return await adapted(ctx)
        except ModelHTTPError as error:
            cause = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
            hint = " Check --model, and that --base-url ends in /v1." if base_url and error.status_code == 404 else ""
            return RunResult(status="failed", error=f"The model's server answered {error.status_code} ({cause}).{hint}")
        except ModelConnectionError:
            return RunResult(status="failed", error=f"No answer from {model.base_url}. Is the server running?")

    return explained


def _model(name: str, base_url: str | None) -> Model:
    try:
        if base_url is None:
            if ":" not in name:
                raise ValueError("give PROVIDER:MODEL, or add --base-url for a local server")
            return infer_model(name)
        # Never OPENAI_API_KEY, which is not for this server's eyes.
        provider = OpenAIProvider(str(HttpUrl(base_url)), os.environ.get("ERRANDRY_API_KEY") or "none")
        return OpenAIChatModel(name, provider=provider)
    except ValidationError:
        raise InvalidArgument(f"--base-url: should be like http://localhost:8080/v1, not {base_url}") from None
    except (UserError, ImportError, ValueError) as error:
        advice = str(error).split(" or pass ")[0].splitlines()[0]  # the rest is for programmers
        raise InvalidArgument(f"can't use {name}: {advice}") from None
