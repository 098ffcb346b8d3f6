"""Running tool calls: on MCP servers, MQTT topics, SQLite, or in a sandbox."""
