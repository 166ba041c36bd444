// Letting things leave the page: to the clipboard, or to a file.

import { el } from "./dom.js";

const COPIED_MS = 2000;
const DOWNLOAD_STARTS_WITHIN_MS = 60_000;

// Unlike navigator.clipboard, this also works on a broker without HTTPS.
function copy(text, near) {
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  getSelection().selectAllChildren(near); // Safari copies only while something is selected
  addEventListener("copy", put);
  const done = document.execCommand("copy");
  removeEventListener("copy", put);
  getSelection().removeAllRanges();
  return done;
}

/** Make a button copy what `text()` returns, and say how that went. */
export function copyOnClick(button, text) {
  const label = button.textContent;
  button.ariaLive = "polite";
  button.addEventListener("click", () => {
    button.textContent = copy(text(), button) ? "Copied" : "Not copied";
    setTimeout(() => (button.textContent = label), COPIED_MS);
  });
  return button;
}

/** Download a text or a Blob. It has no type that a browser would open, and no token in its URL. */
export function save(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(el("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_STARTS_WITHIN_MS);
}
