"""The MCP server, through which coding agents read the store."""
