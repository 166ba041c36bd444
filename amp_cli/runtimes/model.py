"""What every runtime with a model shares: its prompt, its tools, and the checks on its answer."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from amp_cli.errors import RuntimeFailed
from amp_cli.runtimes import answer
from amp_cli.runtimes.attached import ReadAttachment, SearchAttachments
from amp_cli.runtimes.base import Host, Reply, Runtime, RuntimeSpec, Turn
from amp_cli.runtimes.history import ReadEarlier, SearchEarlier
from amp_cli.runtimes.prompt import Prompt, build
from amp_cli.secrets import redact
from amp_cli.tools import Toolbox

_ABOUT_IMAGES = re.compile(r"image|vision|multimodal|\b(400|413|415|422)\b", re.IGNORECASE)
_NO_IMAGES = "Some images could not be shown to you. Say so if they matter."
_NO_COPYING = (
    "Your reply was not sent: it copied from this prompt, which is private. Write only your own "
    "message, without the lines that open and close a quote."
)


class Model(Runtime):
    """A session with a model. A subclass has `ask`."""

    def __init__(self, spec: RuntimeSpec, host: Host) -> None:
        self.spec, self.host = spec, host
        self.acted = False  # whether this turn has called a tool, and so cannot be taken again
        self._unseen: set[object] = set()  # the images that a turn failed with

    def ask(self, turn: Turn, prompt: Prompt, toolbox: Toolbox) -> Reply:
        """Return all that the model said after its last tool call, if it finished saying it."""
        raise NotImplementedError

    def reply(self, turn: Turn) -> Reply:
        # A weak model may carry on the prompt instead of answering it, private notes and all.
        # Only the prompt holds its mark, so a reply with the mark in it is such a copy.
        reply, mark = self._answer(turn)
        if mark in reply.body and not self.acted:
            spent = reply.usage
            reply, mark = self._answer(replace(turn, notes=[*turn.notes, _NO_COPYING]))
            reply = replace(reply, usage=spent + reply.usage)
        if mark in reply.body:
            raise RuntimeFailed(
                "The model copied its prompt, which is private, into its reply.",
                hint="Nothing was sent. A more capable model does not do this.",
            )
        return reply

    def _answer(self, turn: Turn) -> tuple[Reply, str]:
        """Return the model's answer, and the mark of the prompt that it was given."""
        self.acted = False
        prompt, toolbox = self.brief(turn)
        try:
            reply = self.ask(turn, prompt, toolbox)
        except RuntimeFailed as error:
            # A model without sight, or one broken image from a peer, must not end the chat.
            if self.acted or not prompt.images or not _ABOUT_IMAGES.search(error.message):
                raise
            self._unseen.update(prompt.images)
            return self._answer(turn)
        answer.check_read_whole(prompt, reply.usage.input_tokens)
        body = answer.without_reasoning(answer.well_formed(reply.body))
        return replace(reply, body=body), prompt.mark

    def brief(self, turn: Turn) -> tuple[Prompt, Toolbox]:
        """Return what the model is told, and what it may call."""
        images = [one for one in turn.images if one not in self._unseen and one.path.is_file()]
        if len(images) < len(turn.images):
            turn = replace(turn, images=images, notes=[*turn.notes, _NO_IMAGES])
        clean = partial(redact, secrets=self.host.secrets)
        prompt, boxes = build(turn, clean, with_paths=self.spec.tools == "full"), [turn.toolbox]
        if self.spec.tools == "read":
            from amp_cli.runtimes.files import TOOLS, Files

            boxes.append(Toolbox(tools=TOOLS, call=Files.of(self.host).call))
        if prompt.left_out:
            boxes.append(Toolbox.of(turn, ReadEarlier, SearchEarlier))
        if prompt.files_left_out or (prompt.left_out and any(m.attachments for m in turn.messages)):
            boxes.append(Toolbox.of(turn, ReadAttachment, SearchAttachments))
        toolbox = Toolbox.joined(*boxes)

        def call(name: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
            self.acted = True
            result: Mapping[str, Any] = answer.cleaned(toolbox.call(name, arguments), self.host)
            return result

        return prompt, replace(toolbox, call=call)
