// The invite page. It asks the broker nothing, and takes the token out of the address bar.

import { $ } from "./dom.js";
import { copyOnClick } from "./saving.js";
import { inTab } from "./storage.js";

const HIDDEN_PATH = "/j/-";

// Only a well-formed token is taken, because the command is going to be pasted into a shell.
if (location.pathname !== HIDDEN_PATH) {
  inTab.token = location.pathname.match(/^\/j\/([0-9A-Za-z]{22})\b/)?.[1] ?? "";
  history.replaceState(null, "", HIDDEN_PATH);
}
const token = inTab.token;
const link = `${location.origin}/j/${token}`;
const mask = "•".repeat(8);

$("plain-http").hidden = isSecureContext;
if (token) {
  $("command").textContent = `amp joinchat ${location.origin}/j/${mask}`;
  $("copy").hidden = $("pass-on").hidden = $("masked").hidden = false;
  $("no-link").hidden = true;
}

// Copying by hand gives the real link too.
document.addEventListener("copy", (event) => {
  const selected = getSelection().toString();
  if (!selected.includes(mask)) return;
  event.clipboardData.setData("text/plain", selected.replace(mask, token));
  event.preventDefault();
});

copyOnClick($("copy"), () => `amp joinchat ${link}`);
copyOnClick($("copy-link"), () => link);

$("share").hidden = !navigator.share;
$("share").addEventListener("click", () => {
  navigator.share({ title: document.title, url: link }).catch(() => {}); // which is a Cancel
});
