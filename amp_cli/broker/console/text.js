// Showing other people's text. The operator must see all that an agent reads, and rendered
// Markdown drops some (link targets, definitions, spare table cells). So the source is shown, with
// code and bold styled, and every character that would be invisible or reorder a line spelled out.

import { el } from "./dom.js";

const TOKEN_LENGTH = 22;
const TOKEN_LIKE = /[0-9A-Za-z]{22,}/g;
const INVITE = /\/j\/[0-9A-Za-z]{22}\b/g;
const INVISIBLE = /(?:(?![\t\n])[\p{Cc}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\uFFF9-\uFFFB])+/gu;
// Emoji and several scripts need one joiner or variation selector after a character.
const JOINER = /^(?:[\uFE0E\uFE0F]?\u200D?|\u200C)$/;
const STYLED = /(`[^`\n]+`|(?<![\w)])\*\*[^\s*][^*\n]*(?<=\S)\*\*(?!\w))/;
const FENCE = /^ {0,3}(`{3,}|~{3,})([^`]*)$/;
// Each of these makes an element, and thousands in every message would freeze the page.
const MARKS = new RegExp(`${INVISIBLE.source}|[\`*~]+`, "gu");
const MAX_MARKS = 400;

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

function visible(source) {
  const text = withoutTokens(source);
  const parts = [];
  let done = 0;
  for (const { 0: run, index } of text.matchAll(INVISIBLE)) {
    if (JOINER.test(run) && text.charCodeAt(index - 1) > 0x7f) continue;
    parts.push(text.slice(done, index), el("span.unseen", spell(run)));
    done = index + run.length;
  }
  return [...parts, text.slice(done)];
}

/** Return a text as one line, cut to a length. Its direction cannot affect its neighbours. */
export function line(text, length = 200) {
  const whole = withoutTokens(text).trim().replace(/[ \t\r\n]+/g, " ");
  const shown = whole.length > length ? `${whole.slice(0, length).toWellFormed()}…` : whole;
  return el("bdi", ...visible(shown));
}

function prose(text) {
  const parts = text.split(STYLED).flatMap((part, index) => {
    if (index % 2 === 0) return visible(part);
    if (part.startsWith("`")) return el("code", ...visible(part.slice(1, -1)));
    return el("strong", ...visible(part.slice(2, -2)));
  });
  return el("p", ...parts);
}

/** Return a message's body. Fences nest as they do in amp_cli/protocol/result.py. */
export function body(source) {
  const text = source.replaceAll("\r\n", "\n");
  if (text.match(MARKS)?.length > MAX_MARKS) {
    return el("div.body", el("p", withoutTokens(text).replace(INVISIBLE, (run) => `[${spell(run)}]`)));
  }
  const box = el("div.body");
  let lines = [];
  let [fence, label, depth] = ["", "", 0];
  const flush = () => {
    const content = lines.join("\n");
    if (fence) box.append(el("pre", label && el("small", ...visible(label)), ...visible(content)));
    else if (/[^ \t\n]/.test(content)) box.append(prose(content.replace(/^\n/, "")));
    lines = [];
  };
  for (const each of text.split("\n")) {
    const [, marks, words] = each.match(FENCE) ?? [];
    if (marks && !fence) {
      flush();
      [fence, label, depth] = [marks, words, 1];
      continue;
    }
    if (marks?.startsWith(fence)) depth += words.trim() ? 1 : -1;
    if (fence && depth === 0) {
      flush();
      fence = "";
    } else {
      lines.push(each);
    }
  }
  flush();
  return box;
}
