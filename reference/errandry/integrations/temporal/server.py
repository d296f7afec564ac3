"""Reaching a Temporal server."""

import asyncio

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from errandry.errors import ErrandryError

DEFAULT_TASK_QUEUE = "errandry"
RPC_SECONDS = 5


class TemporalUnreachable(ErrandryError):
    """The Temporal server didn't answer, or refused the namespace."""


async def connect(server: Client | str | None, namespace: str | None) -> Client:
    """What isn't given comes from Temporal's own environment variables and profile, TLS and API key included."""
    if isinstance(server, Client):
        address, namespace = server.service_client.config.target_host, server.namespace
    else:
        settings = ClientConfig.load_client_connect_config()
        address = settings["target_host"] = server or settings.get("target_host") or "127.0.0.1:7233"
        namespace = settings["namespace"] = namespace or settings.get("namespace") or "default"
    try:
        async with asyncio.timeout(RPC_SECONDS):
            client = server if isinstance(server, Client) else await Client.connect(**settings)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=namespace))
    except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
        cause = str(error) or f"no answer in {RPC_SECONDS} s"
        raise TemporalUnreachable(f"can't use the namespace {namespace} of Temporal at {address}: {cause}") from None
    return client
