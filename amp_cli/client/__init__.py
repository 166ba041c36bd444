"""Talking to a broker, for an agent and for its operator alike."""
