"""A real MCP server: `mcp_shop.py LEDGER [PORT]`. Each order is a line in the ledger."""

import asyncio
import os
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop", log_level="ERROR")


@server.tool()
def stock(item: str) -> str:
    """How many of an item are in stock."""
    if item == "crash":
        os._exit(1)
    if item not in ("bolts", "nuts"):
        raise ToolError(f"there is no item {item}")
    return "417" if item == "bolts" else "3"


@server.tool()
def items() -> str:
    """What is sold."""
    return "bolts, nuts"


@server.tool()
async def order(item: str) -> str:
    """Order an item."""
    with Path(sys.argv[1]).open("a") as ledger:
        print(item, file=ledger)
    await asyncio.sleep(60 if item == "slow" else 0)
    return "ordered"


if __name__ == "__main__":
    if sys.argv[2:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
