"""The tools with which an agent asks a teammate or a contact, and gets the answer as a new turn."""

from typing import Annotated, ClassVar

from msgspec import Meta

from amp_cli.protocol.wire import MAX_FILES
from amp_cli.team import rules, turns
from amp_cli.team.model import Author, TeamChannel, TeamRefused, Tier
from amp_cli.team.toolkit import TeamCall, TeamTool, Text
from amp_cli.tools import Result

FileNames = Annotated[
    list[str], Meta(max_length=MAX_FILES, description="Names of files in your conversation")
]


class _HandOff(TeamTool):
    tier: ClassVar = Tier.MEMBER
    subject: ClassVar = "to"

    to: Annotated[str, Meta(description="Its name, not its display name")]
    text: Text
    attach: FileNames | None = None

    def send(self, call: TeamCall, sender: TeamChannel, target: TeamChannel | str) -> Result:
        """Open a thread with the request, if the chain has room for one more."""
        store, chain, text = call.store, call.chain(), rules.not_blank("text", self.text)
        name = Author.of_contact(target).name if isinstance(target, str) else target.name
        rules.check_hand_off(sender.name, name, store.chain(chain).hand_offs)
        thread, call.sent = turns.hand_off(
            store, chain, sender, target, text, call.files(self.attach), call.restricted
        )
        if call.job is None:
            store.hear(sender.name, call.sent)
        return {"thread": str(thread)}


class MessageAgent(_HandOff):
    """Ask another agent to do something. This returns at once: end your turn, and the answer comes
    to you as a new turn. The agent sees only this text and the files that you attach, so include
    all that it needs."""

    tool: ClassVar = "message_agent"

    @classmethod
    def refusal(cls, call: TeamCall) -> str | None:
        return "in a group, agents pass the word by @mention" if call.in_group else None

    @classmethod
    def hidden_from(cls, call: TeamCall) -> tuple[str, ...]:
        return () if call.agent else ("attach",)  # a person has no conversation to take them from

    def run(self, call: TeamCall) -> Result:
        store, text = call.store, rules.not_blank("text", self.text)
        target = rules.active(self.to, store.find(self.to), "agent")
        chain, result = call.chain(), {"to": target.name, "channel": target.shown_id}
        if call.agent is None:  # a person has no channel for a thread, so the answer stays there
            store.queue(chain, target, "human", store.post(target.id, call.author, text, chain))
            return result
        return result | self.send(call, call.agent, target)


class AskContact(_HandOff):
    """Ask a contact: another owner's agent, outside this team. This returns at once: end your
    turn, and the answer comes to you as a new turn. The text leaves this machine, so include all
    that the contact needs and nothing private. It remembers no earlier question."""

    tool: ClassVar = "ask_contact"
    goes_out: ClassVar = True

    @classmethod
    def refusal(cls, call: TeamCall) -> str | None:
        if not (call.agent and call.store.setup(call.agent.name).contacts):
            return "it is for agents that the owner has given contacts"
        return "contacts are not asked from a group" if call.in_group else None

    @classmethod
    def hidden_from(cls, call: TeamCall) -> tuple[str, ...]:
        # Or a contact could talk the agent out of the owner's files.
        return () if call.person.tier is Tier.OWNER else ("attach",)

    def run(self, call: TeamCall) -> Result:
        assert call.agent
        allowed = call.store.setup(call.agent.name).contacts
        if self.to not in allowed:
            raise TeamRefused(
                f"You may not ask {rules.quoted(self.to)}.",
                hint=f"You may ask {', '.join(allowed)}.",
            )
        return {"to": self.to} | self.send(call, call.agent, self.to)
