// A message's files. The console never opens one: it is only ever downloaded.

import { getBlob } from "./api.js";
import { el, onSubmit } from "./dom.js";
import { save } from "./saving.js";
import { leaveIfExpired } from "./session.js";
import { line } from "./text.js";
import { size } from "./wording.js";

/** Return a file's name and size, with the button that downloads it. */
export function fileRow(channel, seq, file) {
  const name = line(file.name, Infinity);
  const button = Object.assign(el("button.small", "Download"), { ariaLabel: `Download ${name.textContent}` });
  const problem = Object.assign(el("p.problem"), { role: "alert" });
  const proposed = file.result && el("span.status.proposal", "proposed");
  const form = el("form.file", el("b", name), proposed, el("span.muted", size(file.size)), button, problem);
  const path = `/admin/channels/${channel.join_token}/messages/${seq}/${file.sha256}`;
  onSubmit(form, () => getBlob(path).then((bytes) => save(file.name, bytes), leaveIfExpired));
  return form;
}
