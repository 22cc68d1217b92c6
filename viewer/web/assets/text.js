// Renders long text a piece at a time, with search matches highlighted.

const FIRST_CHARACTERS = 1500;
const FIRST_LINES = 18;
const MORE_CHARACTERS = 50_000;
const MORE_LINES = 2000;
const MOST_MARKS = 200;

// Builds a regex that matches as the store does: these words in order, in any case, with any punctuation between.
function phrase(text) {
  const words = text?.match(/[\p{L}\p{N}]+/gu);
  if (words) return new RegExp(words.join("(?:\\\\[nt]|[^\\p{L}\\p{N}]){0,40}"), "giu");
  return text?.trim() ? new RegExp(text.trim().replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "gu") : null;
}

let searchPattern = null; // the pattern of the search in force

function marked(text) {
  const plain = (piece) => new Text(visible(piece));
  const pieces = [];
  let from = 0;
  for (const match of searchPattern ? text.matchAll(searchPattern) : []) {
    pieces.push(plain(text.slice(from, match.index)), h("mark", match[0]));
    from = match.index + match[0].length;
    if (pieces.length > 2 * MOST_MARKS) break;
  }
  return [...pieces, plain(text.slice(from))];
}

function pieceEnd(text, from, characters, lines) {
  if (text.length - from < characters * 1.2) characters *= 1.2;
  const piece = text.slice(from, from + characters).split("\n", lines).join("\n");
  const end = from + piece.length;
  return text.codePointAt(end - 1) > 0xffff ? end + 1 : end;
}

function longText(text, first = FIRST_CHARACTERS) {
  const holder = h("div.text", { dir: "auto" });
  let end = 0;
  const extend = (characters, lines) => {
    const from = end;
    end = pieceEnd(text, from, characters, lines);
    holder.append(h("span", marked(text.slice(from, end))));
  };
  extend(first, FIRST_LINES);
  if (!text.slice(end, end + 100).trim() && text.length < end + 100) return holder;

  const left = () => `Show more (${count(text.length - end)} characters left)`;
  const onclick = () => {
    extend(MORE_CHARACTERS, MORE_LINES);
    hidden?.remove();
    if (end < text.length) fill(more, left());
    else rest.remove();
  };
  const more = h("button.more", { onclick }, left());
  const rest = h("div.rest", more, text.length > MORE_CHARACTERS && saveButton(text));
  const at = searchPattern ? text.search(searchPattern) : -1;
  const hidden = at >= end ? excerpt(text, at) : null;
  return h("div", holder, hidden, rest);
}

// Shows the text around a match that is in a collapsed part.
const excerpt = (text, at) => h("div.text.excerpt", marked(`…${text.slice(Math.max(at - 80, 0), at + 240)}…`));

function saveButton(text) {
  const onclick = () => {
    const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
    h("a", { href, download: "message.txt" }).click();
    URL.revokeObjectURL(href);
  };
  return h("button.more", { onclick }, "Save it all");
}
