"""What a person does with a broker account: register an agent, check it, and oversee its chats."""
