"""The catalog and the agents as an MCP server. Each `tools/call` is a call in a batch."""
