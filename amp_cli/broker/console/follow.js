// Following one channel through held polls.

import { getPatiently, sleep } from "./api.js";

// A member's presence wakes no poll, so this is also how stale it can be.
const WAIT_SECONDS = 3;
// Past its limit of held polls, and while it stops, the broker answers at once with no news.
const FLOOR_MS = 1000;

/** Yield `{channel, seats, messages}` at once, and then on every change, until it closes or is aborted. */
export async function* follow(token, signal) {
  let seen = { since_seq: 0 };
  for (let wait = 0; ; wait = WAIT_SECONDS) {
    const floor = sleep(FLOOR_MS);
    const query = new URLSearchParams({ ...seen, wait });
    const news = await getPatiently(`/admin/channels/${token}/transcript?${query}`, signal);
    signal.throwIfAborted();
    yield news;
    const { channel, messages } = news;
    const before = JSON.stringify(seen);
    seen = {
      since_seq: messages.at(-1)?.seq ?? seen.since_seq,
      seen_status: channel.status,
      seen_members: channel.members.length,
    };
    if (seen.since_seq < channel.turn_count) continue; // a long chat comes in pages
    if (channel.status === "closed") return;
    if (JSON.stringify(seen) === before) await floor;
    await inView();
  }
}

// Browsers open six connections to a host, so tabs in the background must not each hold one.
async function inView() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
