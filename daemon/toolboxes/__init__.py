"""The tools that an agent may run: MCP servers, MQTT topics and its database."""
