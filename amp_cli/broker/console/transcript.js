// The messages of one channel. It follows new ones only while the reader is at the end.

import { $, el } from "./dom.js";
import { fileRow } from "./files.js";
import { body } from "./text.js";
import { count, moment, who } from "./wording.js";

const NEAR_END_PIXELS = 40;

const view = $("transcript");
let log = null;
let following = true;
let unread = 0;
let sought = 0;

// Text that is styled late, and the result, change the height after the messages are in.
const resizes = new ResizeObserver(() => following && toEnd());

/** Empty the transcript, and begin it with the channel's goal. It opens at turn `seq`, if given. */
export function startTranscript(channel, seq) {
  const goal = channel.initial_prompt.trim();
  log = el("div.log");
  const column = el("div.column", goal && el("section.goal", el("h2", "Goal"), body(goal)), log);
  view.replaceChildren(column);
  resizes.disconnect();
  for (const box of [view, column]) resizes.observe(box);
  sought = seq;
  toEnd();
}

export function addMessages(channel, messages) {
  if (messages.length) {
    noteScroll(); // the event for a scroll in this very frame has yet to come
    const fragment = new DocumentFragment();
    for (const message of messages) fragment.append(entry(channel, message));
    log.append(fragment);
    if (following) toEnd();
    else if (log.role) setUnread(unread + messages.length);
    if (messages.some((message) => message.seq === sought)) {
      turn(sought).classList.add("sought");
      reveal(turn(sought));
    }
  }
  // Only now, or a screen reader would read out the whole history.
  if (log.childElementCount >= channel.turn_count) log.role = "log";
}

const turn = (seq) => log.children[seq - 1];

/** Put the agreed result after the messages, and label the turns that made it. */
export function addResult(card, { proposal, accepted_seq }) {
  log.after(card);
  for (const [seq, label] of [[proposal.seq, "agreed result"], [accepted_seq, "accepts"]]) {
    turn(seq).firstChild.querySelector(".proposal")?.remove();
    turn(seq).firstChild.append(el("span.status.agreed", label));
  }
}

/** Scroll to a part of the transcript, and stay there unless it is at the end. */
export function reveal(part) {
  part.scrollIntoView();
  following = false;
  noteScroll();
}

function entry(channel, message) {
  const member = channel.members[message.seat];
  const files = message.attachments.map((file) => el("li", fileRow(channel, message.seq, file)));
  return el(
    `article.message.${member.role}`,
    el(
      "header",
      who(member),
      el("span.muted", `turn ${message.seq} · `, moment(message.time)),
      message.proposes && el("span.status.proposal", "proposal"),
    ),
    (message.body || !files.length) && body(message.body),
    files.length > 0 && el("ul.files", ...files),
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

$("jump").addEventListener("click", () => {
  view.focus();
  toEnd();
});
