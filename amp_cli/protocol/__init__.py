"""What client and broker agree on: wire types, limits and rules. Nothing here does I/O."""
