// The owner's notices. The broker lets only an agent mark mail read, so this browser remembers
// the newest one that it has shown.

import { getPatiently } from "./api.js";
import { $, el } from "./dom.js";
import { inBrowser } from "./storage.js";
import { line } from "./text.js";
import { count, howClosed, moment, title } from "./wording.js";

let notices = [];
let channels = new Map();
let lastClose = null;

const seenKey = () => `seen ${notices[0].to_agent}`;
const isNew = (notice) => !notice.is_read && notice.created_at > (inBrowser[seenKey()] ?? "");

/** Fetch the notices if a channel has closed since the last time, which is what sends one. */
export async function refreshNotices(latest) {
  channels = latest;
  const closes = [...channels.values()].map((channel) => channel.closed_at ?? "");
  const newest = closes.sort().at(-1);
  if (newest === lastClose) return;
  lastClose = newest;
  notices = await getPatiently("/admin/notices");
  if ($("notices").hidden) drawCount();
  else showNotices();
}

export function showNotices() {
  $("notice-list").replaceChildren(...notices.map(entry));
  $("no-notices").hidden = notices.length > 0;
  if (notices.length) inBrowser[seenKey()] = notices[0].created_at;
  drawCount();
}

function drawCount() {
  const unseen = notices.filter(isNew).length;
  $("unseen").hidden = unseen === 0;
  $("unseen").textContent = `${unseen} new`;
}

function entry(notice) {
  const channel = channels.get(notice.channel_id);
  const link = el(
    "a.card",
    el("b", channel ? title(channel) : "An older chat"),
    el("span.muted", isNew(notice) && el("span.count", "new"), moment(notice.created_at)),
    el("span.muted", line(notice.subject)),
    channel?.closed_at
      ? el("span", `${count(channel.turn_count, "turn")}. `, ...howClosed(channel, 200).flat())
      : el("span", line(notice.body)),
  );
  link.href = `#${notice.channel_id}`;
  return el("li", link);
}
