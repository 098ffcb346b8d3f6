"""`habitd mcp`: an agent's memory, as tools for an editor's agent."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import Field, JsonValue

from habitd.daemon.cli.client import DaemonClient, session
from habitd.daemon.cli.options import settings
from habitd.daemon.config.schema import Config
from habitd.daemon.server.http import requests
from habitd.store.errors import HabitError

if TYPE_CHECKING:
    from mcp.server import MCPServer

commands = typer.Typer()


@commands.command()
def mcp(
    context: typer.Context,
    agents: Annotated[
        list[str] | None, typer.Argument(metavar="[AGENT]...", help="Offer only these.")
    ] = None,
) -> None:
    """Serve ask, recall, remember and feedback over MCP, on standard input and output."""
    config = settings(context)
    if unknown := [name for name in agents or () if name not in config.agents]:
        raise HabitError(f"unknown agent {unknown[0]}: the agents are {', '.join(config.agents)}")
    server(config, agents or [*config.agents]).run()


def server(config: Config, agents: list[str]) -> "MCPServer":
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations

    roles = "\n".join(f"{name}: {config.agents[name].instructions}" for name in agents)
    app = MCPServer("habitd", instructions=f"Its agents:\n{roles}", log_level="ERROR")

    @asynccontextmanager
    async def connect(agent: str | None) -> AsyncIterator[tuple[DaemonClient, str]]:
        """Connects for one call, so that an open editor never keeps the daemon from starting."""
        if (name := agent or (agents[0] if len(agents) == 1 else "")) not in agents:
            raise ToolError(f"`agent` must be one of: {', '.join(agents)}")
        try:
            async with session(config) as client:
                yield client, name
        except HabitError as error:
            raise ToolError(str(error)) from None

    @app.tool()
    async def ask(
        input: str = "",  # as a union, the SDK would parse any text that looks like JSON
        agent: str | None = None,
        id: str | None = None,
        subject: str | None = None,
        fields: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Give an agent a task, as `input` or as `fields`. The result's `id` takes feedback."""
        if input and fields:
            raise ToolError("give either `input` or `fields`")
        async with connect(agent) as (client, name):
            task = fields or input
            return dict(await client.send(name, "tasks", input=task, id=id, subject=subject))

    @app.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def recall(
        query: str, agent: str | None = None, limit: Annotated[int, Field(ge=1, le=50)] = 5
    ) -> dict[str, Any]:
        """Find the notes and examples that bear most on a text. Upstream's are unverified."""
        async with connect(agent) as (client, name):
            found = await client.call(requests.ListMemories(agent=name, search=query, limit=limit))
        told = ("id", "level", "author", "text", "answer", "value")
        return {"memories": [{k: v for k, v in one.items() if k in told} for one in found]}

    @app.tool()
    async def remember(text: str, agent: str | None = None, pin: bool = False) -> dict[str, Any]:
        """Store a short note, as a `rule` if it is one. A pinned one is shown with every task."""
        async with connect(agent) as (client, name):
            note = await client.call(requests.AddNote(agent=name, text=text, pin=pin))
        return {key: value for key, value in note.items() if key in ("id", "rule")}

    @app.tool()
    async def feedback(
        id: str,
        agent: str | None = None,
        reward: float | None = None,
        expected: JsonValue = None,
        comment: str | None = None,
    ) -> dict[str, Any]:
        """Grade an answer from 0 to 1, give the right one as `expected`, or comment on it."""
        said = {"reward": reward, "expected": expected, "comment": comment}
        async with connect(agent) as (client, name):
            return dict(await client.send(name, "feedback", id=id, **said))

    return app
