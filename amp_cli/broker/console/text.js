// Showing other people's text. The owner must see all that an agent reads, and rendered Markdown
// drops some (link targets, definitions, spare table cells, asterisks). So styling here never takes
// a character away, and every character that would be invisible or reorder a line is spelled out.

import { el } from "./dom.js";

const TOKEN_LENGTH = 22;
const TOKEN_LIKE = /[0-9A-Za-z]{22,}/g;
const INVITE = /\/j\/[0-9A-Za-z]{22}\b/g;
const INVISIBLE = /(?:(?![\t\n])[\p{Cc}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\uFFF9-\uFFFB])+/gu;
// Emoji and several scripts need one joiner or variation selector after a character.
const JOINER = /^(?:[\uFE0E\uFE0F]?\u200D?|\u200C)$/;
// The flags of England, Scotland and Wales are a black flag, and then their codes in tag characters.
const inTags = (code) => String.fromCodePoint(...[...code].map((letter) => 0xe0000 + letter.charCodeAt(0)));
const FLAG_TAGS = ["gbeng", "gbsct", "gbwls"].map((code) => inTags(`${code}\x7F`));

const STYLED = /(`[^`\n]+`|(?<![\w)/*])\*\*[^\s*/][^*\n]*(?<=[^\s/])\*\*(?![\w/*]))/;
const FENCE = /^[ \t]*(?:(?:[-*+]|\d{1,9}[.)])[ \t]+)?(`{3,}(?=[^`]*$)|~{3,})(.*)$/s;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ \t|:-]+$/;

// Each of these makes elements. Thousands in every message would freeze the page, so a busy text
// is styled when it nears the screen, and one past all reason stays plain.
const MARKS = new RegExp(`${INVISIBLE.source}|[\`*~]+|-\\|`, "gu");
const MARKS_STYLED_AT_ONCE = 60;
const MARKS_STYLED_AT_MOST = 10_000;

// A browser takes seconds to wrap a megabyte, so a long block is laid out a piece at a time.
const PIECE_LENGTH = 4096;
const LAID_OUT_AT_ONCE = 4 * PIECE_LENGTH;
const graphemes = new Intl.Segmenter();

const tokens = new Set();

/** Keep this token off the screen, even where an agent quotes it. */
export const conceal = (token) => tokens.add(token);

function withoutTokens(text) {
  return text.replace(INVITE, "/j/<token>").replace(TOKEN_LIKE, (word) => {
    for (let at = 0; at + TOKEN_LENGTH <= word.length; at++) {
      const part = word.slice(at, at + TOKEN_LENGTH);
      if (tokens.has(part)) word = word.replaceAll(part, "<token>");
    }
    return word;
  });
}

function spell(run) {
  const hex = (character) => character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return [...run].map((character) => `U+${hex(character)}`).join(" ");
}

// As amp_cli/protocol/text.py decides for the terminal. One file of cases tests both.
function isNeeded(run, text, index) {
  if (JOINER.test(run) && text.charCodeAt(index - 1) > 0x7f) return true;
  if (run === "\uFE0F") return text[index + 1] === "\u20E3"; // a keycap
  return FLAG_TAGS.includes(run) && text.endsWith("\u{1F3F4}", index);
}

/** Return a text in parts, with what `show` makes of the spelling of each invisible run. */
function visible(source, show = (spelled) => el("span.unseen", spelled)) {
  const text = withoutTokens(source);
  const parts = [];
  let done = 0;
  for (const { 0: run, index } of text.matchAll(INVISIBLE)) {
    if (isNeeded(run, text, index)) continue;
    parts.push(text.slice(done, index), show(spell(run)));
    done = index + run.length;
  }
  return [...parts, text.slice(done)];
}

/** Return what the page shows of a text, as a string. */
export function plain(text) {
  return visible(text.replaceAll("\r\n", "\n"), (spelled) => `[${spelled}]`).join("");
}

/** Return a text as one line, cut to a length. Its direction cannot affect its neighbours. */
export function line(text, length = 200) {
  const whole = withoutTokens(text).trim().replace(/[ \t\r\n]+/g, " ");
  const shown = whole.length > length ? `${whole.slice(0, length).toWellFormed()}…` : whole;
  return el("bdi", ...visible(shown));
}

const mark = (text) => el("span.mark", ...visible(text));

function inline(text) {
  return text.split(STYLED).flatMap((part, index) => {
    if (index % 2 === 0) return visible(part);
    const [tag, edge] = part.startsWith("`") ? ["code", "`"] : ["strong", "**"];
    return el(tag, mark(edge), ...visible(part.slice(edge.length, -edge.length)), mark(edge));
  });
}

/** Return the line that closes the fence at `start`, if any. Models nest labelled fences. */
function fenceEnd(lines, start, fence) {
  for (let at = start + 1, depth = 1; at < lines.length; at++) {
    const [, marks, label] = lines[at].match(FENCE) ?? [];
    if (marks?.startsWith(fence) && (depth += label.trim() ? 1 : -1) === 0) return at;
  }
}

/** Return paragraphs, code and tables which, one after another, hold every line of the text. */
function blocks(text) {
  const lines = text.split(/(?<=\n)/);
  const made = [];
  let done = 0;
  const take = (end) => lines.slice(done, (done = end)).join("");
  const endProse = (end) => end > done && made.push(el("p", ...inline(take(end))));
  for (let at = 0; at < lines.length; at = Math.max(at + 1, done)) {
    const fence = lines[at].match(FENCE)?.[1];
    if (fence) {
      endProse(at);
      const end = fenceEnd(lines, at, fence);
      const block = el("pre", mark(take(at + 1)), ...visible(take(end ?? lines.length)));
      if (end) block.append(mark(take(end + 1)));
      made.push(block);
    } else if (lines[at].includes("|") && TABLE_RULE.test(lines[at + 1]?.trimEnd() ?? "")) {
      endProse(at);
      let end = at;
      while (lines[end]?.includes("|")) end++;
      made.push(Object.assign(el("pre.table", ...visible(take(end))), { tabIndex: 0 }));
    }
  }
  endProse(lines.length);
  return made;
}

/** Return where a piece that has `room` left may end in a text, or 0 if it takes all of it. */
function pieceEnd(text, room) {
  if (text.length <= room) return 0;
  const start = Math.max(room, 0);
  const next = text.slice(start, start + PIECE_LENGTH);
  const after = next.indexOf("\n") + 1 || (next.length === PIECE_LENGTH && next.indexOf(" ") + 1);
  if (after) return start + after;
  return next.length < PIECE_LENGTH ? 0 : start + graphemes.segment(next).containing(64).index;
}

/** Regroup a long block's text into pieces, which end with a line where there is one. */
function inPieces(block) {
  if (block.textContent.length <= LAID_OUT_AT_ONCE) return block;
  const pieces = [el("span.piece")];
  let room = PIECE_LENGTH;
  for (const node of [...block.childNodes]) {
    let text = node.textContent;
    for (let end; node instanceof Text && (end = pieceEnd(text, room)); room = PIECE_LENGTH) {
      pieces.at(-1).append(text.slice(0, end));
      pieces.push(el("span.piece"));
      text = text.slice(end);
    }
    pieces.at(-1).append(node instanceof Text ? text : node);
    room -= text.length;
  }
  block.replaceChildren(...pieces);
  return block;
}

const postponed = new WeakMap();
const nearScreen = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearScreen.unobserve(target);
      target.replaceChildren(...postponed.get(target)());
    }
  },
  { root: document.getElementById("transcript"), rootMargin: "100% 0px" },
);

function box(source, tag, styled) {
  const text = source.replaceAll("\r\n", "\n");
  const marks = text.match(MARKS)?.length ?? 0;
  const inStyle = () => styled(text).map(inPieces);
  if (marks <= MARKS_STYLED_AT_ONCE) return el("div.body", ...inStyle());
  const made = el("div.body", inPieces(el(tag, plain(text))));
  if (marks <= MARKS_STYLED_AT_MOST) {
    postponed.set(made, inStyle);
    nearScreen.observe(made);
  }
  return made;
}

/** Return a message's text, with its code, bold and tables styled. */
export const body = (text) => box(text, "p", blocks);

/** Return a text as one block of code. */
export const verbatim = (text) => box(text, "pre", (whole) => [el("pre", ...visible(whole))]);
