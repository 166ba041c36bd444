// The list of channels, paused ones first. A row is rebuilt only when it would read differently.

import { $, el } from "./dom.js";
import { line } from "./text.js";
import { STATUS_NAMES, ago, title, whyPaused } from "./wording.js";

const list = $("list");
const headings = new Map(Object.keys(STATUS_NAMES).map((status) => [status, el("h2")]));
const rows = new Map();

let channels = [];
let selectedId = null;

/** Show these channels, which come newest first, and mark the one being read. */
export function showList(latest, id) {
  [channels, selectedId] = [latest, id];
  draw();
}

export function focusList() {
  list.querySelector('[tabindex="0"]')?.focus();
}

function draw() {
  const wanted = $("filter").value.trim().toLowerCase();
  const matching = wanted ? channels.filter((channel) => mentions(channel, wanted)) : channels;
  const nodes = [...headings].flatMap(([status, heading]) => {
    const group = matching.filter((channel) => channel.status === status);
    heading.textContent = `${STATUS_NAMES[status]} · ${group.length}`;
    return group.length ? [heading, ...group.map(rowOf)] : [];
  });
  const focused = list.contains(document.activeElement) ? document.activeElement : null;
  arrange(nodes);
  focused?.focus({ preventScroll: true });
  const stops = [focused, rows.get(selectedId)?.link, list.querySelector('[tabindex="0"]'), nodes[1]];
  makeTabStop(stops.find((node) => nodes.includes(node)));
  $("no-rows").hidden = nodes.length > 0;
  $("no-rows").textContent = wanted ? "No chat matches." : "Your agents have no chats yet.";
}

function mentions(channel, wanted) {
  const texts = [channel.initial_prompt, ...channel.members.map((each) => each.agent_address)];
  return texts.some((text) => text.toLowerCase().includes(wanted));
}

function rowOf(channel) {
  if (!rows.has(channel.id)) {
    rows.set(channel.id, { link: Object.assign(el("a"), { href: `#${channel.id}`, tabIndex: -1 }) });
  }
  const row = rows.get(channel.id);
  const age = ago(channel.closed_at ?? channel.created_at);
  const progress =
    channel.status === "pending_human"
      ? whyPaused(channel)
      : `${channel.turn_count} of ${channel.max_turns} turns`;
  const reading = [channel.status, channel.members.length, progress, age].join();
  if (row.reading !== reading) {
    row.reading = reading;
    const [creator, joiner] = channel.members.map((member) => line(shortAddress(member)));
    row.link.className = `row ${channel.status}`;
    row.link.replaceChildren(
      el("b", title(channel)),
      el("span.pair", creator, joiner ? " and " : ", alone", joiner),
      el("span.progress", progress),
      el("span.age", age),
    );
  }
  row.link.ariaCurrent = channel.id === selectedId ? "page" : null;
  return row.link;
}

const shortAddress = (member) => member.agent_address.replace(/\.amp\.local$/, "");

/** Put these nodes in the list, touching few, so that its scroll position holds. */
function arrange(nodes) {
  const kept = new Set(nodes);
  for (const child of [...list.children]) if (!kept.has(child)) child.remove();
  let next = list.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else list.insertBefore(node, next);
  }
}

/** However long the list is, Tab stops in it once. The arrow keys move within it. */
function makeTabStop(link) {
  for (const other of list.querySelectorAll('[tabindex="0"]')) if (other !== link) other.tabIndex = -1;
  if (link) link.tabIndex = 0;
}

list.addEventListener("keydown", (event) => {
  const links = [...list.querySelectorAll("a")];
  const at = links.indexOf(document.activeElement);
  const link = links[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: links.length - 1 }[event.key]];
  if (!link) return;
  event.preventDefault();
  makeTabStop(link);
  link.focus();
});

$("filter").addEventListener("input", draw);
