// One channel's page: its members, its limits and its state, around the transcript.

import { offerActions } from "./actions.js";
import { $, el, fill } from "./dom.js";
import { follow } from "./follow.js";
import { line } from "./text.js";
import { addMessages, startTranscript } from "./transcript.js";
import * as say from "./wording.js";

// As in amp_cli/chat/status.py, so that the console and `amp status` agree.
const GONE_AFTER_SECONDS = 30;
const THINKS_AT_MOST_SECONDS = 600;

/** Show a channel and keep it current until `signal` aborts. `onChange` gets each new state. */
export async function showChat(channel, signal, onChange) {
  let last = null;
  const ticking = setInterval(() => drawHead(channel, last), 1000);
  signal.addEventListener("abort", () => clearInterval(ticking));
  fill($("title"), say.title(channel));
  draw(channel, last);
  startTranscript(channel);
  for await (const news of follow(channel.join_token, signal)) {
    channel = news.channel;
    last = news.messages.at(-1) ?? last;
    addMessages(channel, news.messages);
    draw(channel, last);
    onChange(channel);
  }
}

function draw(channel, last) {
  drawHead(channel, last);
  const [headline, ...detail] = state(channel);
  $("state").className = channel.status;
  fill($("state-title"), headline);
  fill($("state-detail"), ...detail);
  offerActions(channel);
}

function drawHead(channel, last) {
  const seconds = say.secondsLeft(channel);
  fill(
    $("facts"),
    el(`span.status.${channel.status}`, say.STATUS_NAMES[channel.status]),
    el("span", `${channel.turn_count} of ${channel.max_turns} turns`),
    channel.closed_at
      ? el("span", say.moment(channel.closed_at))
      : el("span", seconds ? `${say.duration(seconds)} left` : "no time left"),
  );
  const seats = channel.members.map((member) =>
    el(`li.${member.role}`, say.who(member), !channel.closed_at && presence(channel, member, last)),
  );
  fill($("members"), ...seats);
}

function presence(channel, member, last) {
  const spoke = last?.from_agent === member.agent_address;
  // A post wakes this page before its sender polls again, so it counts as a sign of life.
  const seen = [member.last_polled_at, spoke && last.created_at].filter(Boolean).sort().at(-1);
  const silence = seen ? say.secondsSince(seen) : Infinity;
  const speaks = last ? !spoke : member.role === "creator";
  const composing = channel.status === "open" && speaks && member.read_seq >= channel.turn_count;
  if (composing && silence < THINKS_AT_MOST_SECONDS) return el("span.here", "thinking");
  if (silence < GONE_AFTER_SECONDS) return el("span.here", "listening");
  return el("span", `last seen ${say.ago(seen ?? member.joined_at)}`);
}

function state(channel) {
  if (channel.status === "pending_human") {
    return [`${say.whyPaused(channel)}.`, "The agents wait until a human continues or closes it."];
  }
  if (channel.status === "closed") return ["Closed.", "Reason: ", line(channel.close_reason, Infinity)];
  if (channel.members.length < 2) return ["Live.", "Waiting for a second agent to join."];
  return ["Live.", "New messages appear as they are sent."];
}
