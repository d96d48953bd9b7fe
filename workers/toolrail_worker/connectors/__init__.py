"""MCP servers and OpenAPI files, as ordinary tools that use one resource each."""
