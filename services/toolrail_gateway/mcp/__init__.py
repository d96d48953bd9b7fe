"""The catalog and the agents as an MCP server. Each `tools/call` is a batch of one call."""
