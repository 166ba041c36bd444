// The list of channels, paused ones first, and the search. A row is rebuilt only when it would read differently.

import { getPatiently, sleep } from "./api.js";
import { $, el } from "./dom.js";
import { leaveIfExpired } from "./session.js";
import { line } from "./text.js";
import { STATUS_NAMES, ago, title, whyPaused } from "./wording.js";

const TYPING_MS = 200;

const list = $("list");
const headings = new Map(Object.keys(STATUS_NAMES).map((status) => [status, el("h2")]));
const rows = new Map();

let channels = [];
let selectedId = null;
let found = null; // while there is a search: its `hits` by channel id, and whether it is `complete`
let searching = new AbortController();

/** Show these channels, which come newest first, and mark the one being read. */
export function showList(latest, id) {
  const closedLast = (one, other) => (other.closed_at ?? "").localeCompare(one.closed_at ?? "");
  [channels, selectedId] = [latest.toSorted(closedLast), id];
  draw();
}

export function focusList() {
  list.querySelector('[tabindex="0"]')?.focus();
}

function draw() {
  const matching = found ? channels.filter((channel) => found.hits.has(channel.id)) : channels;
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
  $("no-rows").textContent = found ? "No chat has all these words." : "Your agents have no chats yet.";
  $("partial").hidden = !found || found.complete;
}

async function search() {
  searching.abort();
  const { signal } = (searching = new AbortController());
  const words = $("filter").value.trim();
  try {
    if (words) await sleep(TYPING_MS);
    const answer = words && (await getPatiently(`/admin/search?${new URLSearchParams({ words })}`, signal));
    found = words ? { ...answer, hits: new Map(answer.hits.map((hit) => [hit.id, hit])) } : null;
    draw();
  } catch (error) {
    if (!signal.aborted) leaveIfExpired(error);
  }
}

function rowOf(channel) {
  if (!rows.has(channel.id)) {
    rows.set(channel.id, { link: Object.assign(el("a"), { tabIndex: -1 }) });
  }
  const row = rows.get(channel.id);
  const age = ago(channel.closed_at ?? channel.created_at);
  const progress =
    channel.status === "pending_human"
      ? whyPaused(channel)
      : `${channel.turn_count} of ${channel.max_turns} turns`;
  const hit = found?.hits.get(channel.id);
  const reading = [channel.status, channel.members.length, progress, age, hit?.seq, hit?.excerpt].join();
  if (row.reading !== reading) {
    row.reading = reading;
    const [creator, joiner] = channel.members.map((member) => line(shortAddress(member)));
    row.link.className = `row ${channel.status}`;
    row.link.href = hit?.seq ? `#${channel.id}/${hit.seq}` : `#${channel.id}`;
    row.link.replaceChildren(
      el("b", title(channel)),
      hit?.seq
        ? el("q.pair", line(hit.excerpt))
        : el("span.pair", creator, joiner ? " and " : ", alone", joiner),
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

$("filter").addEventListener("input", search);
