// A collapsible, highlighted JSON viewer. Only expanded nodes are built.

const PARSED_UP_TO = 2_000_000;
const ENTRIES_AT_ONCE = 60;
const ON_ONE_LINE = 64;
const OPEN_LINES = 24;

class Literal {
  constructor(source) {
    this.source = source;
  }
}

// Parses text as a JSON object or array, or returns null. Numbers stay as text, since a double would round an id.
function structure(text) {
  if (text.length > PARSED_UP_TO || !/^\s*[[{]/.test(text)) return null;
  try {
    return JSON.parse(text, (_, value, context) =>
      typeof value === "object" && value ? value : typeof value === "string" ? value : new Literal(context?.source ?? `${value}`),
    );
  } catch {
    return null;
  }
}

const isLeaf = (value) => typeof value === "string" || value instanceof Literal;

function jsonLeaf(value) {
  if (value instanceof Literal) return h("span.j-literal", marked(shortened(value.source)));
  if (value.length > 300 || value.includes("\n")) return h("div.j-string.j-block", longText(value, 600));
  return h("bdi.j-string", marked(`"${value}"`));
}

// `budget.lines` is how many more lines may start expanded.
function jsonEntry(key, value, budget) {
  const label = jsonKey(key);
  if (isLeaf(value)) return h("div.j-line", label, jsonLeaf(value));
  const isList = Array.isArray(value);
  const entries = isList ? value.map((item) => [null, item]) : Object.entries(value);
  const [open, close] = isList ? "[]" : "{}";
  if (fitsOneLine(entries)) {
    const items = entries.map(([name, item], i) => [i > 0 && ", ", jsonKey(name), jsonLeaf(item)]);
    return h("div.j-line", label, open, items, close);
  }
  const opens = !budget.opened || entries.length <= budget.lines;
  Object.assign(budget, { opened: true, lines: budget.lines - (opens ? entries.length : 0) });
  const size = h("span.j-size", ` ${plural(entries.length, isList ? "item" : "key")} `);
  const children = () => {
    const own = opens ? budget : { opened: true, lines: OPEN_LINES };
    return paged(entries, ENTRIES_AT_ONCE, ([name, item]) => jsonEntry(name, item, own));
  };
  return fold([label, open, size, close], children, opens);
}

const jsonKey = (key) => key !== null && [h("bdi.j-key", marked(shortened(key))), ": "];

function fitsOneLine(entries) {
  const width = ([name, item]) => (isLeaf(item) ? (name ?? "").length + (item.source ?? item).length + 6 : Infinity);
  return entries.reduce((sum, entry) => sum + width(entry), 0) <= ON_ONE_LINE;
}

// Shows recorded text: as a tree if it is JSON, and then with an excerpt if a match is in a collapsed part.
function content(text, first, figures = []) {
  if (figures.length || !/^\s*[[{]/.test(text)) return longText(text, first, figures);
  const after = (element) => element.classList.toggle("shows-match", Boolean(searchPattern && element.querySelector(".json mark")));
  return h("div.structured", { after }, (_, element) => {
    const value = cached(element, "value", [text], () => structure(text));
    if (!value) return longText(text, first);
    const found = cached(element, "match", [text, searchPattern], () => hasMatch(text) && excerpt(unescaped(text), unescaped(text).search(searchPattern)));
    return [h("div.json", jsonEntry(null, value, { lines: OPEN_LINES })), found];
  });
}
