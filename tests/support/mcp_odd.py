"""An MCP server with schemas that no SDK would list. A call's arguments are its result."""

import json
import sys

ITEM = {"properties": {"item": {"type": "string", "pattern": r"^\p{L}+$"}}}
TOOLS = [
    {"name": "stock", "inputSchema": {"type": "object"}, "outputSchema": {"type": "dict"}},
    {"name": "rooted", "inputSchema": {"$defs": {"Item": ITEM}, "$ref": "#/$defs/Item"}},
    {"name": "invalid", "inputSchema": {"type": "object", "properties": ["item"]}},
]
GREETING = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "odd", "version": "1"},
}


def reply(request):
    match request["method"]:
        case "initialize":
            return {"result": GREETING}
        case "tools/list":
            return {"result": {"tools": TOOLS}}
        case "tools/call":
            return {"result": {"content": []} | request["params"]["arguments"]}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply(request)), flush=True)
