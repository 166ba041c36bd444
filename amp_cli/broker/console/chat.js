// One channel's page: its members, its limits and its state, around the transcript.

import { offerActions } from "./actions.js";
import { $, el, fill } from "./dom.js";
import { offerExport } from "./export.js";
import { follow } from "./follow.js";
import { clearResult, showResult } from "./result.js";
import { copyOnClick } from "./saving.js";
import { line } from "./text.js";
import { addMessages, startTranscript } from "./transcript.js";
import * as say from "./wording.js";

const AT_WORK = { listening: "listening", thinking: "thinking", asking: "waiting for its owner" };

/**
 * Show a channel, at turn `seq` if there is one, and keep it current until `signal` aborts.
 * `onChange` gets each new state.
 */
export async function showChat(channel, seq, signal, onChange) {
  const chat = { channel, seats: [], messages: [], result: null };
  const ticking = setInterval(() => drawHead(chat), 1000);
  signal.addEventListener("abort", () => clearInterval(ticking));
  fill($("title"), say.title(channel));
  clearResult();
  draw(chat);
  startTranscript(channel, seq);
  let mayHaveAgreed = false;
  for await (const { channel, seats, messages } of follow(chat.channel.join_token, signal)) {
    Object.assign(chat, { channel, seats }).messages.push(...messages);
    addMessages(channel, messages);
    mayHaveAgreed ||= messages.some((message) => message.agrees);
    if (mayHaveAgreed && chat.messages.length >= channel.turn_count) {
      chat.result ??= await showResult(channel, signal);
      mayHaveAgreed = false;
    }
    draw(chat);
    onChange(channel);
  }
}

function draw(chat) {
  const { channel, seats } = chat;
  const stopped = [...seats.keys()].filter((seat) => channel.status === "open" && seats[seat].state === "gone");
  const [headline, detail] = state(chat, stopped);
  drawHead(chat);
  const needsOwner = stopped.length || seats.some((seat) => seat.yours && seat.state === "asking");
  $("state").className = needsOwner ? "stopped" : channel.status;
  fill($("state-title"), ...headline);
  fill($("state-detail"), ...detail);
  if ($("resume").dataset.shown !== `${channel.id} ${stopped}`) {
    $("resume").dataset.shown = `${channel.id} ${stopped}`;
    $("resume").replaceChildren(...stopped.map((seat) => howToResume(chat, seat)));
  }
  offerActions(channel);
  offerExport(chat);
}

function drawHead({ channel, seats }) {
  fill(
    $("facts"),
    el(`span.status.${channel.status}`, say.STATUS_NAMES[channel.status]),
    el("span", `${channel.turn_count} of ${channel.max_turns} turns`),
    channel.closed_at ? el("span", "ended ", say.moment(channel.closed_at)) : el("span", timeLeft(channel)),
    el("code", say.chatId(channel)),
  );
  const members = channel.members.map((member, seat) =>
    el(`li.${member.role}`, say.who(member), !channel.closed_at && presence(member, seats[seat]?.state)),
  );
  fill($("members"), ...members);
}

function timeLeft(channel) {
  const seconds = say.secondsLeft(channel);
  if (!seconds) return "no time left";
  return channel.ttl_from_join_seconds ? `invite ends in ${say.duration(seconds)}` : `${say.duration(seconds)} left`;
}

function presence(member, state) {
  if (state in AT_WORK) return el("span.here", AT_WORK[state]);
  const seen = `last seen ${say.ago(member.last_polled_at ?? member.joined_at)}`;
  return el("span", state === "gone" && el("span.stopped", "stopped"), state === "gone" && " · ", seen);
}

const nameOf = (channel, seat) => line(channel.members[seat].agent_address.split("@")[0]);

function howToResume({ channel, seats }, seat) {
  const name = el("b", nameOf(channel, seat));
  if (!seats[seat].yours) return el("li", el("span", "Ask the owner of ", name, " to run "), el("code", "amp resume"));
  const command = `amp resume --chat ${say.chatId(channel, seat)}`;
  const copy = copyOnClick(el("button.small", "Copy"), () => command);
  return el("li", el("span", "In the workdir of ", name, ", run "), el("code", command), copy);
}

/** Return the parts of a headline, and of the detail that follows it. */
function state({ channel, seats }, stopped) {
  if (channel.status === "pending_human") {
    return [[`${say.whyPaused(channel)}.`], ["Nothing more is sent until an owner continues or closes it."]];
  }
  if (channel.status === "closed") return say.howClosed(channel, Infinity);
  if (stopped.length) return [[stopped.length > 1 ? "Both agents have stopped." : "An agent has stopped."], []];
  const asking = seats.findIndex((seat) => seat.yours && seat.state === "asking");
  if (asking >= 0) {
    const command = el("code", `amp note --chat ${say.chatId(channel, asking)} TEXT`);
    return [["Your agent has a question."], ["Answer in its terminal, or in its workdir with ", command]];
  }
  if (channel.continued_at && seats.some((seat) => !seat.state)) {
    return [["Continued."], ["Waiting for the agents to come back."]];
  }
  if (channel.members.length < 2) return [["Live."], ["Waiting for a second agent to join."]];
  return [["Live."], ["New messages appear as they are sent."]];
}
