// Continue and Close. Neither draws its result: the held poll brings it, as it does anyone else's.

import { post } from "./api.js";
import { $, onSubmit, showProblem } from "./dom.js";
import { leaveIfExpired } from "./session.js";
import { secondsLeft } from "./wording.js";

const DEFAULT_TURNS = 10;
const DEFAULT_MINUTES = 30;

let channel = null;

/** Offer what can be done with this channel now, keeping what was typed if that is unchanged. */
export function offerActions(latest) {
  const another = latest.id !== channel?.id;
  const changed = another || latest.status !== channel.status;
  channel = latest;
  if (!changed) return;
  if (another || channel.status === "closed") $("confirm").close();
  if (!another && document.activeElement.matches("#continue *, #ask-close")) $("transcript").focus();
  $("ask-close").hidden = channel.status === "closed";
  $("continue").hidden = channel.status !== "pending_human";
  const { turns, minutes } = $("continue").elements;
  suggest(turns, channel.turn_count >= channel.max_turns, DEFAULT_TURNS);
  // Minutes count from now, so the default would cut a longer limit short.
  suggest(minutes, secondsLeft(channel) <= DEFAULT_MINUTES * 60, DEFAULT_MINUTES);
  showProblem($("continue"), "");
}

/** Fill in a limit that has run out. Any other may be left as it is. */
function suggest(input, needed, value) {
  Object.assign(input, { required: needed, value: needed ? value : "", placeholder: needed ? "" : "no change" });
}

function act(action, fields) {
  return post(`/admin/channels/${channel.join_token}/${action}`, fields).catch(leaveIfExpired);
}

onSubmit($("continue"), ({ turns, minutes }) =>
  act("continue", { extend_turns: turns.valueAsNumber || null, extend_minutes: minutes.valueAsNumber || null }),
);

onSubmit($("close"), async ({ reason }) => {
  await act("close", { reason: reason.value.trim() });
  $("confirm").close();
});

$("ask-close").addEventListener("click", () => {
  $("close").reset();
  showProblem($("close"), "");
  $("confirm").showModal();
});
$("keep").addEventListener("click", () => $("confirm").close());
addEventListener("hashchange", () => $("confirm").close());
