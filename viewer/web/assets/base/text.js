// Renders long text a piece at a time, with search matches and unsupported figures marked.

const FIRST_CHARACTERS = 1500;
const FIRST_LINES = 18;
const MORE_CHARACTERS = 50_000;
const MORE_LINES = 2000;
const MOST_MARKS = 200;
const ACCENTED = [[0xe0, 0x24f], [0x390, 0x3ce], [0x1e00, 0x1fff]];
const STROKED = { ø: "o", ł: "l", đ: "d", ħ: "h", ı: "i" };

const plainLetter = (letter) => STROKED[letter] ?? letter.normalize("NFD")[0];
const accentedLetters = Object.groupBy(
  ACCENTED.flatMap(([first, last]) => Array.from({ length: last - first + 1 }, (_, i) => String.fromCodePoint(first + i))).filter((each) => /\p{L}/u.test(each)),
  (letter) => plainLetter(letter).toLowerCase(),
);
const literally = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");

// Builds a regex that matches as the store does: these words in order, whatever their case, accents and punctuation.
function phrase(text) {
  const words = text?.normalize("NFC").toLowerCase().replace(/[\u0300-\u036f]/g, "").match(/[\p{L}\p{N}]+/gu);
  const anyAccent = (letter) => {
    const variants = accentedLetters[plainLetter(letter)];
    return variants ? `[${plainLetter(letter)}${variants.join("")}][\\u0300-\\u036f]*` : letter;
  };
  if (words) return new RegExp(words.map((word) => [...word].map(anyAccent).join("")).join("(?:\\\\[nt]|[^\\p{L}\\p{N}]){0,40}"), "giu");
  return text?.trim() ? new RegExp(literally(text.trim()), "gu") : null;
}

let searchPattern = null; // the pattern of the search in force

// JSON may spell a letter as an escape, which the store's search undoes too.
const unescaped = (text) =>
  /^[[{"]/.test(text) ? text.replace(/\\u([0-9a-f]{4})/gi, (_, code) => String.fromCharCode(parseInt(code, 16))) : text;
const hasMatch = (text, pattern = searchPattern) => Boolean(pattern && text) && unescaped(text).search(pattern) >= 0;

function splitAt(text, pattern, onMatch, onRest) {
  const pieces = [];
  let from = 0;
  for (const match of pattern ? text.matchAll(pattern) : []) {
    pieces.push(onRest(text.slice(from, match.index)), onMatch(match[0]));
    from = match.index + match[0].length;
    if (pieces.length > 2 * MOST_MARKS) break;
  }
  return [...pieces, onRest(text.slice(from))];
}

function marked(text, figures = []) {
  const searched = (piece) => splitAt(piece, searchPattern, (match) => h("mark", match), unshortened);
  if (!figures.length) return searched(text);
  const pattern = new RegExp(`(?<!\\d[.,]?)(?:${figures.map(literally).join("|")})(?![.,]?\\d)`, "gu");
  return splitAt(text, pattern, (figure) => h("mark.unsupported", { title: "Found in no retrieved document" }, searched(figure)), searched);
}

function pieceEnd(text, from, characters, lines) {
  if (text.length - from < characters * 1.2) characters *= 1.2;
  const piece = text.slice(from, from + characters).split("\n", lines).join("\n");
  const end = from + piece.length;
  return text.codePointAt(end - 1) > 0xffff ? end + 1 : end;
}

// Text that has figures to mark starts with more of itself shown, so that they are not folded away.
function longText(text, first = FIRST_CHARACTERS, figures = []) {
  return h("div.long", (state, element) =>
    cached(element, "text", [text, state.pieces, searchPattern, figures.join()], () => {
      const ends = [figures.length ? pieceEnd(text, 0, MORE_CHARACTERS, MORE_LINES) : pieceEnd(text, 0, first, FIRST_LINES)];
      while (ends.length < (state.pieces ?? 1)) ends.push(pieceEnd(text, ends.at(-1), MORE_CHARACTERS, MORE_LINES));
      const end = ends.at(-1);
      const shown = h("div.text", { dir: "auto" }, ends.map((to, i) => h("span", marked(text.slice(ends[i - 1] ?? 0, to), figures))));
      if (!text.slice(end, end + 100).trim() && text.length < end + 100) return shown;
      const onclick = () => state.set({ pieces: ends.length + 1 });
      const more = h("button.more", { onclick }, `Show more (${count(text.length - end)} characters left)`);
      const at = searchPattern && !hasMatch(text.slice(0, end)) ? text.search(searchPattern) : -1;
      return [shown, at >= 0 && excerpt(text, at), h("div.rest", more, text.length > MORE_CHARACTERS && saveButton(text))];
    }),
  );
}

// Shows the text around a match that is in a collapsed part.
const excerpt = (text, at) => h("div.text.excerpt", marked(`…${text.slice(Math.max(at - 80, 0), at + 240)}…`));

function saveButton(text) {
  const onclick = () => {
    const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
    Object.assign(document.createElement("a"), { href, download: "message.txt" }).click();
    URL.revokeObjectURL(href);
  };
  return h("button.more", { onclick }, "Save it all");
}
