"""Hosting direct chats: a process that lets guests reach their seats on the built-in broker."""
