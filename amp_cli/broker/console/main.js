// The console's start: log in, keep the channels current, and show the page that the URL names.
// A URL names a channel by its id, which unlike its token lets nobody in, and may add a turn.

import { getPatiently, sleep } from "./api.js";
import { showChat } from "./chat.js";
import { $ } from "./dom.js";
import { focusList, showList } from "./list.js";
import { refreshNotices, showNotices } from "./notices.js";
import { leaveIfExpired, logIn } from "./session.js";
import { conceal } from "./text.js";
import { count } from "./wording.js";

// The list cannot be held, so it is polled: less often when it is long, to spare the broker.
const REFRESH_MS = 2000;
const REFRESH_MS_PER_CHANNEL = 10;
const PAGES = ["welcome", "missing", "notices", "chat"];

let channels = new Map();
let followed = null; // the state that a held poll brought while the list was on its way
let visit = new AbortController();

const place = () => location.hash.slice(1).split("/")[0];
const turn = () => Number(location.hash.split("/")[1]);

function drawChannels() {
  const all = [...channels.values()];
  const paused = all.filter((channel) => channel.status === "pending_human").length;
  showList(all, place());
  document.title = paused ? `(${paused} paused) amp console` : "amp console";
  const calm = all.length ? "No chat needs you" : "No chats yet";
  $("welcome-title").textContent = paused ? `${count(paused, "chat")} waiting for you` : calm;
}

function onChange(channel) {
  followed = channel;
  channels.set(channel.id, channel);
  drawChannels();
  if (channel.closed_at) refreshNotices(channels).catch(leaveIfExpired);
}

async function refresh() {
  followed = null;
  const listed = await getPatiently("/admin/channels");
  for (const channel of listed) conceal(channel.join_token);
  channels = new Map(listed.map((each) => [each.id, each.id === followed?.id ? followed : each]));
  drawChannels();
  await refreshNotices(channels);
}

function showPage(page) {
  for (const each of PAGES) $(each).hidden = each !== page;
  $("app").dataset.page = page;
}

function route(event) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const channel = channels.get(place());
  if (channel) {
    showPage("chat");
    showChat(channel, turn(), signal, onChange).catch((error) => {
      if (error.status === 404) showPage("missing");
      else if (!signal.aborted) leaveIfExpired(error);
    });
    $("title").focus();
  } else if (place() === "notices") {
    showPage("notices");
    showNotices();
    $("notices").querySelector("h1").focus();
  } else {
    showPage(place() ? "missing" : "welcome");
    if (event) focusList();
  }
  drawChannels();
}

async function run() {
  $("username").textContent = await logIn();
  await refresh();
  $("app").hidden = false;
  addEventListener("hashchange", route);
  route();
  for (;;) {
    await sleep(REFRESH_MS + REFRESH_MS_PER_CHANNEL * channels.size);
    await refresh();
    if (!$("missing").hidden && channels.has(place())) route(); // it was newer than the list
  }
}

run().catch(leaveIfExpired);
