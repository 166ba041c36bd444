"""A standing address: inviting contacts, and answering their chats unattended."""
