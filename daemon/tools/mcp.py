"""The tools of an MCP server, over standard input and output or over HTTP."""

import asyncio
import base64
import json
import os
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import structlog
from pydantic import TypeAdapter

from habitd.daemon.config.schema import ToolboxSpec
from habitd.daemon.text import to_json
from habitd.daemon.tools.executor import Refused
from habitd.store.errors import HabitError
from habitd.store.records import Call, ToolSpec

log = structlog.get_logger()

_TEXT_TYPES = ("text/", "application/json")
_WRAPPED = "x-habitd-schema"
_LISTING = TypeAdapter(tuple[ToolSpec, ...])


class McpToolbox:
    """Connects when it is needed, and again after a failure."""

    def __init__(self, name: str, spec: ToolboxSpec) -> None:
        self.tools: tuple[ToolSpec, ...] = ()
        self.problem: str | None = None
        self._name, self._spec = name, spec
        self._link: tuple[asyncio.Task[None], asyncio.Future[Any]] | None = None

    async def open(self, listing: Path) -> None:
        """If the server is down, its last listing stands in, so that the daemon still starts."""
        try:
            client = await self._client()
            async with asyncio.timeout(self._spec.timeout):
                self.tools = await _list(client)
        except Exception as error:
            self.problem = self.problem or f"toolbox {self._name} lists no tools: {_cause(error)}"
            try:
                self.tools = _LISTING.validate_json(listing.read_bytes())
            except (OSError, ValueError):
                raise HabitError(self.problem) from None
            log.warning(self.problem)
        else:
            with suppress(OSError):
                listing.parent.mkdir(exist_ok=True)
                listing.write_bytes(_LISTING.dump_json(self.tools))

    async def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link[0].cancel()
            await asyncio.wait([link[0]])

    async def call(self, call: Call) -> str:
        from mcp import MCPError
        from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

        client = await self._client()
        try:
            async with asyncio.timeout(self._spec.timeout):
                result = await client.call_tool(call.tool, dict(call.arguments))
        except Exception as error:
            if isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
                raise Refused(str(error)) from None
            await self.close()
            raise
        text = _result_text(result)
        if result.is_error:
            raise Refused(text)
        return text

    async def _client(self) -> Any:
        if not self._link or self._link[0].done():
            ready: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
            self._link = asyncio.create_task(self._hold(ready)), ready
        try:
            client = await asyncio.wait_for(asyncio.shield(self._link[1]), self._spec.timeout)
        except Exception as error:
            await self.close()
            self.problem = f"toolbox {self._name} cannot be reached: {_cause(error)}"
            raise Refused(self.problem) from None
        self.problem = None
        return client

    async def _hold(self, ready: asyncio.Future[Any]) -> None:
        """Keeps the connection open: the SDK wants it opened and closed in one task."""
        from mcp import Client  # slow to import

        try:
            async with AsyncExitStack() as stack:
                transport = await self._transport(stack)
                client = Client(transport, middleware=[_tolerate_odd_tools])
                ready.set_result(await stack.enter_async_context(client))
                await asyncio.Event().wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)

    async def _transport(self, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        spec = self._spec
        if spec.command:
            program, *arguments = spec.command
            server = StdioServerParameters(
                command=program, args=arguments, env=spec.env, cwd=spec.folder
            )
            return stdio_client(server, stack.enter_context(os.fdopen(os.dup(2), "w")))
        assert spec.url
        http = httpx2.AsyncClient(headers=spec.headers, timeout=None)
        return streamable_http_client(spec.url, http_client=await stack.enter_async_context(http))


async def _tolerate_odd_tools(message: Any, call_next: Any) -> Any:
    """Middleware: the SDK would refuse a whole listing for one schema that MCP does not allow."""
    result = await call_next(message)
    if message.method == "tools/list":
        result = result | {"tools": [*map(_conforming, result.get("tools", ()))]}
    return result


def _conforming(tool: dict[str, Any]) -> dict[str, Any]:
    """The tool with any such schema wrapped, and no `outputSchema`: a result is read as text."""
    from mcp.types.methods import validate_server_result

    tool = {key: value for key, value in tool.items() if key != "outputSchema"}
    try:
        validate_server_result("tools/list", "2025-11-25", {"tools": [tool]})
    except ValueError:
        schema = tool.get("inputSchema") or {}
        schema = schema if isinstance(schema, dict) else {"allOf": [schema]}
        return tool | {"inputSchema": {"type": "object", _WRAPPED: schema}}
    return tool


async def _list(client: Any) -> tuple[ToolSpec, ...]:
    """Lists all tools. A server's claim that one only reads is ignored: the owner decides."""
    pages = [await client.list_tools()]
    while cursor := pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=cursor))
    return tuple(
        ToolSpec(
            name=tool.name,
            description=" ".join((tool.description or "").split()),
            parameters=tool.input_schema.get(_WRAPPED, tool.input_schema),
        )
        for page in pages
        for tool in page.tools
    )


def _result_text(result: Any) -> str:
    """The result's content, with its structured part unless the text has all of that."""
    texts, structured = [*map(_content_text, result.content)], result.structured_content
    has_text = any(part.type == "text" and part.text.strip() for part in result.content)
    if structured not in (None, {}) and not (has_text and _is_said(structured, " ".join(texts))):
        texts.append(to_json(structured))
    return "\n".join(filter(None, texts)) or to_json("done")


def _is_said(value: Any, text: str) -> bool:
    """Whether the text has each string and number in the value, as it is or as JSON."""
    if isinstance(value, dict | list):
        return all(
            _is_said(one, text) for one in (value.values() if isinstance(value, dict) else value)
        )
    if value is None or isinstance(value, bool):
        return True
    plain = str(value).removesuffix(".0")
    return any(one in text for one in (plain, to_json(value), json.dumps(value)))


def _content_text(part: Any) -> str:
    match part.type:
        case "text":
            return str(part.text)
        case "resource_link":
            return " ".join(filter(None, (f"{part.name}: {part.uri}", part.description)))
        case "resource" if hasattr(part.resource, "text"):
            return str(part.resource.text)
        case "resource" if (part.resource.mime_type or "").startswith(_TEXT_TYPES):
            with suppress(ValueError):
                return base64.b64decode(part.resource.blob).decode()
    return f"(resource {part.resource.uri})" if part.type == "resource" else f"({part.type})"


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return "it gave no answer in time" if isinstance(error, TimeoutError) else str(error)
