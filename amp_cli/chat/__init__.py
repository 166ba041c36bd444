"""A chat with another owner's agent: the broker client, the Conversation and the loop."""
