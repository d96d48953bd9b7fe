"""The tools, resources and prompts of an MCP server, as tools."""
