// The messages of one channel. It follows new ones only while the reader is at the end.

import { $, el } from "./dom.js";
import { body } from "./text.js";
import { count, moment, who } from "./wording.js";

const NEAR_END_PIXELS = 40;

const view = $("transcript");
let log = null;
let following = true;
let unread = 0;

/** Empty the transcript, and begin it with the channel's goal. */
export function startTranscript(channel) {
  const goal = channel.initial_prompt.trim();
  log = el("div.log");
  view.replaceChildren(
    el("div.column", goal && el("section.goal", el("h2", "Goal"), body(goal)), log),
  );
  toEnd();
}

export function addMessages(channel, messages) {
  if (messages.length) {
    noteScroll(); // the event for a scroll in this very frame has yet to come
    const fragment = new DocumentFragment();
    for (const message of messages) fragment.append(entry(channel, message));
    log.append(fragment);
    if (following) toEnd();
    else setUnread(unread + messages.length);
  }
  log.role = "log"; // only now, or a screen reader would read out the whole history
}

function entry(channel, message) {
  const member = channel.members.find((each) => each.agent_address === message.from_agent);
  return el(
    `article.message.${member.role}`,
    el("header", who(member), el("span.muted", `turn ${message.seq} · `, moment(message.created_at))),
    body(message.body),
  );
}

function setUnread(number) {
  unread = number;
  $("jump").hidden = unread === 0;
  $("jump").textContent = `${count(unread, "new message")} ↓`;
}

function toEnd() {
  view.scrollTop = view.scrollHeight;
  noteScroll();
}

let lastTop = 0;

// Only scrolling up stops the following: the end also moves away when the view shrinks.
function noteScroll() {
  if (view.scrollHeight - view.scrollTop - view.clientHeight < NEAR_END_PIXELS) following = true;
  else if (view.scrollTop < lastTop) following = false;
  lastTop = view.scrollTop;
  if (following) setUnread(0);
}

view.addEventListener("scroll", noteScroll);
new ResizeObserver(() => following && toEnd()).observe(view);

$("jump").addEventListener("click", () => {
  view.focus();
  toEnd();
});
