"""One Discord server as its API shows it to a bot, with Discord's limits and permissions.

`ROUTES` are what the bot can ask. The other public methods are what people do in the app.
"""

import itertools
import re
import time
from datetime import UTC, datetime

from discord import Permissions

TEXT, DM, VOICE, CATEGORY, THREAD, PRIVATE_THREAD = 0, 1, 2, 4, 11, 12
TOKEN = "made-up.bot.token-for-the-stand-in"
INVITED = 327222889488
EVERYONE = Permissions(view_channel=True, send_messages=True, read_message_history=True).value
VIEW = Permissions(view_channel=True).value
DISCORD_EPOCH_MS = 1420070400000

ROUTES = []


def route(method, path):
    def register(handler):
        ROUTES.append((method, re.compile(path.replace("*", "([^/]+)")), handler))
        return handler

    return register


class Refusal(Exception):
    def __init__(self, status, code, message):
        self.status, self.code, self.message = status, code, message


def check(condition, status=400, code=50035, message="Invalid Form Body"):
    if not condition:
        raise Refusal(status, code, message)


def closed_to(id, type, deny=VIEW):
    return [{"id": id, "type": type, "allow": "0", "deny": str(deny)}]


def now():
    return datetime.now(UTC).isoformat()


class World:
    def __init__(self, dispatch, files_url):
        self.dispatch, self.files_url = dispatch, files_url
        self.ids = itertools.count(int(time.time() * 1000 - DISCORD_EPOCH_MS) << 22)
        self.id, self.name = self.new_id(), "Workshop"
        self.roles, self.members, self.channels = {}, {}, {}
        self.messages, self.webhooks, self.files, self.thread_members = {}, {}, {}, set()
        self.strict_reorder = False  # Discord does not say whether hidden channels may be moved
        self.typed, self.pings, self.blocked_words = [], [], []
        self.role("@everyone", EVERYONE, id=self.id)
        self.founder, self.owner = self.person("founder"), self.person("owner")
        self.bot_role = self.role("bot", INVITED)
        self.bot = self.person("amp", self.bot_role, bot=True)
        self.application = {"id": self.new_id(), "owner": self.user(self.owner), "team": None}
        self.servers = {self.id: self.name}

    def new_id(self):
        return str(next(self.ids))

    def role(self, name, permissions=0, id=None):
        id = id or self.new_id()
        self.roles[id] = {"id": id, "name": name, "permissions": str(permissions)}
        return id

    def person(self, name, *roles, bot=False):
        id = self.new_id()
        user = {"id": id, "username": name, "discriminator": "0", "avatar": None, "bot": bot}
        self.members[id] = {"user": user, "roles": list(roles), "flags": 0, "joined_at": now()}
        return id

    def user(self, id):
        return self.members[id]["user"]

    def permissions(self, user, channel=None):
        roles = self.members[user]["roles"]
        held = 0
        for role in (self.id, *roles):
            held |= int(self.roles[role]["permissions"])
        if user == self.founder or Permissions(held).administrator:
            return Permissions.all()
        if channel and channel["type"] in (THREAD, PRIVATE_THREAD):
            channel = self.channels[channel["parent_id"]]
        for targets in ([self.id], roles, [user]) if channel else ():
            applying = [o for o in channel["permission_overwrites"] if o["id"] in targets]
            for overwrite in applying:
                held &= ~int(overwrite["deny"])
            for overwrite in applying:
                held |= int(overwrite["allow"])
        return Permissions(held if held & VIEW or not channel else 0)

    def viewers(self, channel):
        """Return the names of those who can see a channel, but for the server's founder."""
        seeing = [id for id in self.members if self.permissions(id, channel).view_channel]
        return {self.user(id)["username"] for id in seeing if id != self.founder}

    def find(self, name, type=TEXT):
        (found,) = [c for c in self.channels.values() if (c["name"], c["type"]) == (name, type)]
        return found

    def children(self, parent, *types):
        found = [c for c in self.channels.values() if c["parent_id"] == parent]
        ordered = sorted(found, key=lambda channel: (channel["position"], int(channel["id"])))
        return [channel for channel in ordered if not types or channel["type"] in types]

    def tree(self):
        return [
            (category["name"], [channel["name"] for channel in self.children(category["id"])])
            for category in self.children(None, CATEGORY)
        ]

    def make(self, name, type=TEXT, parent=None, overwrites=(), **more):
        id = self.new_id()
        channel = {"id": id, "guild_id": self.id, "type": type, "name": name, "parent_id": parent}
        channel |= {"position": len(self.channels), "last_message_id": None}
        channel |= {"permission_overwrites": list(overwrites), "bitrate": 8000, "user_limit": 0}
        if type in (THREAD, PRIVATE_THREAD):
            state = {"archived": False, "auto_archive_duration": 60, "archive_timestamp": now()}
            channel |= {"owner_id": self.founder, "message_count": 0, "member_count": 0}
            channel |= {"thread_metadata": state}
        self.channels[id], self.messages[id] = channel | more, []
        self._announce("CREATE", self.channels[id])
        return self.channels[id]

    def change(self, channel, **fields):
        channel.update(fields)
        self._announce("UPDATE", channel)

    def delete(self, channel):
        for child in self.children(channel["id"]):
            if channel["type"] == CATEGORY:
                self.change(child, parent_id=None)
            else:
                del self.channels[child["id"]]
        del self.channels[channel["id"]]
        self.webhooks = {i: w for i, w in self.webhooks.items() if w["channel_id"] in self.channels}
        self._announce("DELETE", channel)

    def write(self, channel, author, text, *, files=None, reply_to=None, forward=None, **more):
        assert self.permissions(author, channel).send_messages, "they cannot write there"
        more["attachments"] = [self._upload(*file) for file in (files or {}).items()]
        if reply_to:
            reference = {"message_id": reply_to["id"], "channel_id": channel["id"]}
            more |= {"type": 19, "message_reference": reference, "referenced_message": reply_to}
        if forward:
            reference = {"type": 1, "message_id": forward["id"]}
            reference["channel_id"] = forward["channel_id"]
            more |= {"message_reference": reference, "message_snapshots": [{"message": forward}]}
        return self._post(channel, self.user(author), text, **more)

    def _upload(self, name, content):
        id = self.new_id()
        self.files[id] = content if isinstance(content, bytes) else content.encode()
        url = f"{self.files_url}/{id}"
        size = len(self.files[id])
        return {"id": id, "filename": name, "size": size, "url": url, "proxy_url": url}

    def _post(self, channel, author, text, **more):
        message = {"id": self.new_id(), "channel_id": channel["id"], "author": author, "type": 0}
        message |= {"content": text, "timestamp": now(), "edited_timestamp": None}
        message |= {"attachments": [], "embeds": [], "mentions": [], "mention_roles": []} | more
        self.messages[channel["id"]].append(message)
        channel["last_message_id"] = message["id"]
        if self.permissions(self.bot, channel).view_channel:
            self.dispatch("MESSAGE_CREATE", message | {"guild_id": self.id})
        return message

    def _announce(self, what, channel):
        kind = "THREAD" if "thread_metadata" in channel else "CHANNEL"
        if channel["type"] != DM:
            self.dispatch(f"{kind}_{what}", self._on_gateway(channel))

    def _is_hidden(self, channel):
        return not self.permissions(self.bot, channel).view_channel

    def _on_gateway(self, channel):
        """Of a channel that the bot may not view, Discord shows little more than its place."""
        if not self._is_hidden(channel):
            return channel
        blanked = {"name": "___hidden___", "flags": 1 << 17, "last_message_id": None}
        return channel | blanked | {"permission_overwrites": closed_to(self.id, 0)}

    def _in_server(self):
        listed = [c for c in self.channels.values() if c["type"] in (TEXT, VOICE, CATEGORY)]
        return [channel for channel in listed if channel["guild_id"] == self.id]

    def snapshot(self):
        """Return the server as the gateway shows it."""
        channels = [self._on_gateway(channel) for channel in self._in_server()]
        whole = {"channels": channels, "members": [self.members[self.bot]]}
        return self.get_guild(self.id) | whole | {"unavailable": False}

    def _channel(self, id, *needed):
        check(id in self.channels, 404, 10003, "Unknown Channel")
        channel = self.channels[id]
        check(self.permissions(self.bot, channel).view_channel, 403, 50001, "Missing Access")
        self._need(channel, *needed)
        return channel

    def _need(self, channel, *needed):
        held = self.permissions(self.bot, channel)
        check(all(getattr(held, name) for name in needed), 403, 50013, "Missing Permissions")

    def _in_guild(self, id):
        check(id == self.id and id in self.servers, 404, 10004, "Unknown Guild")

    def _overwrites(self, wanted):
        held = self.permissions(self.bot)
        for overwrite in wanted:
            bits = Permissions(int(overwrite["allow"]) | int(overwrite["deny"]))
            check(bits <= held and not bits.manage_roles, 403, 50013, "Missing Permissions")
        return [o for o in wanted if o["id"] in (self.members if o["type"] else self.roles)]

    def _check_room(self, parent):
        if parent:
            check(self.channels.get(parent, {}).get("type") == CATEGORY)
            self._channel(parent, "manage_channels")
            check(len(self.children(parent)) < 50)

    @route("GET", "/users/@me")
    def get_me(self):
        return self.user(self.bot)

    @route("GET", "/oauth2/applications/@me")
    def get_application(self):
        blank = dict.fromkeys(["description", "icon", "verify_key", "bot_require_code_grant"])
        return blank | {"name": "amp", "bot_public": False} | self.application

    @route("GET", "/users/@me/guilds")
    def list_guilds(self, **paging):
        return [{"id": id, "name": name} for id, name in self.servers.items()]

    @route("GET", "/guilds/*")
    def get_guild(self, id, **counts):
        self._in_guild(id)
        roles = list(self.roles.values())
        return {"id": id, "name": self.name, "owner_id": self.founder, "roles": roles}

    @route("GET", "/guilds/*/members/*")
    def get_member(self, guild, id):
        self._in_guild(guild)
        check(int(id) < 2**63)
        check(id in self.members, 404, 10007, "Unknown Member")
        return self.members[id]

    @route("GET", "/guilds/*/channels")
    def list_channels(self, guild):
        self._in_guild(guild)
        return [channel for channel in self._in_server() if not self._is_hidden(channel)]

    @route("POST", "/guilds/*/channels")
    def create_channel(self, guild, body):
        self._need(None, "manage_channels")
        check(1 <= len(body["name"]) <= 100)
        full = "Maximum number of server channels reached (500)"
        check(len(self._in_server()) < 500, 400, 30013, full)
        self._check_room(body.get("parent_id"))
        overwrites = self._overwrites(body.get("permission_overwrites", []))
        return self.make(body["name"], body["type"], body.get("parent_id"), overwrites)

    @route("PATCH", "/guilds/*/channels")
    def reorder(self, guild, body):
        self._need(None, "manage_channels")
        moves = [entry for entry in body if "parent_id" in entry]
        check(len(moves) <= 1, 400, 40009, "Only one channel can have a parent_id modified")
        check(all(entry["id"] in self.channels for entry in body))
        for entry in body if self.strict_reorder else ():
            self._channel(entry["id"], "manage_channels")
        for entry in moves:
            self.edit_channel(entry["id"], {"parent_id": entry["parent_id"]})
        for entry in body:
            self.change(self.channels[entry["id"]], position=entry["position"])

    @route("GET", "/channels/*")
    def get_channel(self, id):
        return self._channel(id)

    @route("PATCH", "/channels/*")
    def edit_channel(self, id, body):
        channel = self._channel(id)
        if state := channel.get("thread_metadata"):
            if channel["owner_id"] != self.bot:
                self._need(channel, "manage_threads")
            check(not (state["archived"] and body["archived"]), 400, 50083, "Thread is archived")
            self.change(channel, thread_metadata=state | body)
            return channel
        self._need(channel, "manage_channels")
        if "permission_overwrites" in body:
            self._need(channel, "manage_roles")
            body["permission_overwrites"] = self._overwrites(body["permission_overwrites"])
        if body.get("parent_id") != channel["parent_id"]:
            self._check_room(body.get("parent_id"))
        self.change(channel, **body)
        return channel

    @route("DELETE", "/channels/*")
    def delete_channel(self, id):
        channel = self._channel(id, "manage_channels")
        self.delete(channel)
        return channel

    @route("GET", "/channels/*/messages")
    def history(self, id, limit="50", **anchor):
        channel, limit = self._channel(id), int(limit)
        check(1 <= limit <= 100 and len(anchor) <= 1)
        if not self.permissions(self.bot, channel).read_message_history:
            return []
        ((side, at),) = anchor.items() or [("before", 2**63)]
        earlier = [m for m in self.messages[id] if int(m["id"]) < int(at)]
        later = [m for m in self.messages[id] if int(m["id"]) >= int(at) + (side == "after")]
        before = {"before": limit, "after": 0, "around": limit // 2}[side]
        return (earlier[max(len(earlier) - before, 0) :] + later[: limit - before])[::-1]

    @route("POST", "/channels/*/typing")
    def type(self, id):
        self.typed.append(self._channel(id, "send_messages")["name"])

    @route("POST", "/channels/*/threads")
    def open_thread(self, id, body):
        self._channel(id, "create_public_threads")
        check(1 <= len(body["name"]) <= 100)
        return self.make(body["name"], body.get("type", PRIVATE_THREAD), id, owner_id=self.bot)

    @route("GET", "/guilds/*/threads/active")
    def active_threads(self, guild):
        threads = [c for c in self.channels.values() if "thread_metadata" in c]
        return {"threads": [t for t in threads if not t["thread_metadata"]["archived"]]}

    @route("GET", "/channels/*/thread-members/*")
    def get_thread_member(self, id, user):
        check((id, user) in self.thread_members, 404, 10007, "Unknown Member")
        return {"id": id, "user_id": user, "join_timestamp": now(), "flags": 0}

    @route("GET", "/channels/*/webhooks")
    def list_webhooks(self, id):
        self._channel(id, "manage_webhooks")
        return [webhook for webhook in self.webhooks.values() if webhook["channel_id"] == id]

    @route("POST", "/channels/*/webhooks")
    def create_webhook(self, channel, body):
        full = "Maximum number of webhooks reached (15)"
        check(len(self.list_webhooks(channel)) < 15, 400, 30007, full)
        _check_username(body["name"])
        id = self.new_id()
        self.webhooks[id] = {"id": id, "type": 1, "channel_id": channel, "name": body["name"]}
        self.webhooks[id] |= {"token": f"hook-secret-{id}", "user": self.user(self.bot)}
        return self.webhooks[id]

    @route("POST", "/webhooks/*/*")
    def execute_webhook(self, id, token, body, wait="0", thread_id=None, **components):
        check(id in self.webhooks, 404, 10015, "Unknown Webhook")
        webhook, text = self.webhooks[id], body.get("content", "")
        check(token == webhook["token"], 401, 50027, "Invalid Webhook Token")
        name = body.get("username", webhook["name"])
        _check_username(name)
        check(text.strip(), 400, 50006, "Cannot send an empty message")
        check(len(text) <= 2000)
        blocked = any(word in text for word in self.blocked_words)
        check(not blocked, 400, 200000, "Message was blocked by automatic moderation")
        channel = self.channels.get(thread_id or webhook["channel_id"])
        check(channel, 400, 10003, "Unknown Channel")
        if thread_id:
            check(channel["parent_id"] == webhook["channel_id"], 400, 10003, "Unknown Channel")
            channel["thread_metadata"]["archived"] = False
        if body.get("allowed_mentions") != {"parse": []}:
            self.pings += re.findall(r"<@&?\d+>|@everyone|@here", text)
        author = {"id": id, "username": name, "discriminator": "0000", "avatar": None, "bot": True}
        ours = {"webhook_id": id, "application_id": self.application["id"]}
        message = self._post(channel, author, text.strip(), **ours)
        return message if wait in ("1", "true") else None


def _check_username(name):
    check(1 <= len(name) <= 80 and not re.search("(?i)clyde|discord|^everyone$|^here$", name))
