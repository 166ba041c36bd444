// The agreed result. The broker says what it is, by the rules that both agents apply.

import { getPatiently } from "./api.js";
import { $, el } from "./dom.js";
import { fileRow } from "./files.js";
import { copyOnClick, save } from "./saving.js";
import { verbatim } from "./text.js";
import { addResult, reveal } from "./transcript.js";
import { chatId } from "./wording.js";

// The way to the result is offered only while its heading is out of sight.
const sight = new IntersectionObserver((entries) => ($("to-result").hidden = entries.at(-1).isIntersecting));

/** Forget the result of the channel that was shown before. */
export function clearResult() {
  sight.disconnect();
  $("to-result").hidden = true;
  $("no-result").textContent = "";
}

function explainTooLong(error) {
  if (error.status !== 413) throw error;
  $("no-result").textContent = error.message;
}

/** Show the channel's result and return it, or null if nothing was agreed in the turns shown. */
export async function showResult(channel, signal) {
  const result = await getPatiently(`/admin/channels/${channel.join_token}/result`, signal).catch(explainTooLong);
  signal.throwIfAborted();
  if (!result || result.accepted_seq > channel.turn_count) return null;
  const { seq, text, file } = result.proposal;
  const how = `Proposed in turn ${seq}, accepted in turn ${result.accepted_seq}`;
  const header = el("header", el("hgroup", el("h2", "Agreed result"), el("p", how)));
  const card = Object.assign(el("section", header), { id: "result", ariaLabel: "Agreed result", tabIndex: -1 });
  if (file) {
    card.append(fileRow(channel, seq, file));
    card.querySelector("button").classList.add("primary");
  } else {
    const download = el("button.small.primary", "Download");
    download.addEventListener("click", () => save(`result-${chatId(channel)}.txt`, text));
    header.append(el("div", copyOnClick(el("button.small", "Copy"), () => text), download));
    card.append(verbatim(text));
  }
  addResult(card, result);
  sight.observe(header);
  return result;
}

$("to-result").addEventListener("click", () => {
  $("result").focus({ preventScroll: true });
  reveal($("result"));
});
