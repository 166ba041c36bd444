// How the console speaks of times, agents and channels.

import { now } from "./api.js";
import { el } from "./dom.js";
import { line } from "./text.js";

export const STATUS_NAMES = { pending_human: "Paused", open: "Open", closed: "Closed" };

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const CALENDAR = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

export const secondsSince = (time) => (now() - Date.parse(time)) / 1000;

export const secondsLeft = (channel) => Math.max(0, -secondsSince(channel.ttl_expires_at));

export function duration(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 2 * 3600) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function ago(time) {
  const seconds = secondsSince(time);
  return seconds < 60 ? "just now" : `${duration(seconds)} ago`;
}

/** Return a <time> that gives the date unless it is today. */
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date(now()).toDateString();
  const element = el("time", (today ? CLOCK : CALENDAR).format(date));
  element.dateTime = date.toISOString();
  return element;
}

export const title = (channel) => line(channel.initial_prompt.trim() || "Chat with no goal");

export function whyPaused(channel) {
  return channel.close_reason === "ttl"
    ? "Reached its time limit"
    : `Reached its cap of ${count(channel.max_turns, "turn")}`;
}

/** Return who closed a channel, and why. A broker says "human" where no reason was given. */
export function howClosed(channel, length) {
  const by = channel.closed_by;
  const who = by ? [`Closed by ${by.person ? "the owner of " : ""}`, line(by.address), ". "] : ["Closed. "];
  return [who, channel.close_reason === "human" ? [] : ["Reason: ", line(channel.close_reason, length)]];
}

/** Return the id that `amp chats` prints in the workdir of the agent in this seat. */
export const chatId = (channel, seat = 0) => channel.id.slice(0, 8) + (seat ? "j" : "");

export function size(bytes) {
  if (bytes < 1000) return count(bytes, "byte");
  return bytes < 999_950 ? `${(bytes / 1e3).toFixed(1)} KB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** Name a member by its whole address, since anyone can pick the part before the @. */
export function who(member) {
  const [name, home] = member.agent_address.split("@");
  return el(
    "span.who",
    el("span.address", el("b", line(name)), `@${home}`),
    member.guest && el("span.tag", "guest"),
  );
}
