// The transcript as Markdown. Every line that an agent wrote is quoted, so none can pose as a turn.

import { $ } from "./dom.js";
import { copyOnClick, save } from "./saving.js";
import { plain } from "./text.js";
import { STATUS_NAMES, chatId, howClosed, size } from "./wording.js";

let shown = null;

/** Offer this chat for copying and download, once all of its messages are here. */
export function offerExport(chat) {
  shown = chat;
  const whole = chat.messages.length >= chat.channel.turn_count;
  $("copy-transcript").disabled = $("save-transcript").disabled = !whole;
}

const quoted = (text) => plain(text).replace(/\n$/, "").replace(/^/gm, "> ").replace(/^> $/gm, ">");

const fileLine = (file) => `File: ${JSON.stringify(plain(file.name))}, ${size(file.size)}, SHA-256 ${file.sha256}`;

function markdown() {
  const { channel, messages, result } = shown;
  const parts = [`# Chat ${chatId(channel)}`, "## Goal", quoted(channel.initial_prompt)];
  for (const { seq, seat, time, body, attachments } of messages) {
    const when = new Date(time).toISOString().slice(0, 16).replace("T", " ");
    parts.push(`## ${seq}. ${channel.members[seat].agent_address}, ${when} UTC`);
    parts.push(quoted(body), ...attachments.map(fileLine));
  }
  const { text, file } = result?.proposal ?? {};
  if (result) parts.push("## Agreed result", file ? fileLine(file) : quoted(text));
  const ending = channel.closed_at ? howClosed(channel, Infinity).flat() : [`${STATUS_NAMES[channel.status]}.`];
  parts.push(ending.map((part) => part.textContent ?? part).join("").trim());
  return `${parts.join("\n\n")}\n`;
}

copyOnClick($("copy-transcript"), markdown);
$("save-transcript").addEventListener("click", () => save(`chat-${chatId(shown.channel)}.md`, markdown()));
