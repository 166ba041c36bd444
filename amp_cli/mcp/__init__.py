"""amp as MCP tools, over stdio."""
