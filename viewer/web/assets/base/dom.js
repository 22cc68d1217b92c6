// Describes elements with `h`, and patches the document to match. An element that stays keeps its focus and scroll.
// Every string becomes a text node, with invisible and reordering characters escaped.

// Joiners stay: emoji and several scripts need them.
const UNSEEN = /(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Cs}]/gu;
const LONGEST_LABEL = 2000;
const STATES_KEPT = 300;
const SVG_TAGS = new Set(["svg", "path"]);
const PENDING = Symbol("thrown while data is on its way");

function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, (character) => {
    const code = character.codePointAt(0);
    const [mark, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return `\\${mark}${code.toString(16).padStart(digits, "0")}`;
  });
}

// Any name or id may be megabytes long. Content that is to be read whole goes through `longText`.
const shortened = (text) => (text.length > LONGEST_LABEL ? `${text.slice(0, LONGEST_LABEL)}…` : text);
const unshortened = (text) => ({ selector: "", text: visible(text) });
const byId = (id) => document.getElementById(id);

// h("a.quiet", {href}, "text", child). Attributes that start with `on` are listeners, and with `--` CSS variables.
// `key` identifies an element among its siblings, and `after(element)` is called once the document is patched.
// In place of children, a function of (state, element) may return them. If it throws PENDING, the old ones stay.
function h(selector, ...children) {
  const attributes = children[0]?.constructor === Object && !("selector" in children[0]) ? children.shift() : {};
  return { selector, attributes, children };
}

// Sets a key of a Map that forgets the least recently set.
function keepRecent(map, key, value, most) {
  map.delete(key);
  map.set(key, value);
  if (map.size > most) map.delete(map.keys().next().value);
}

const states = new Map(); // by path, so that what a reader has unfolded is still so after Back

// What a reader has done to one element.
class State {
  #path;

  constructor(path) {
    this.#path = path;
  }

  keep(changes) {
    keepRecent(states, this.#path, Object.assign(this, changes), STATES_KEPT);
  }

  set(changes) {
    this.keep(changes);
    redraw();
  }
}

let afterPatch = [];

// Patches an element's children, and then calls the `after` functions.
function draw(element, ...children) {
  const [focused, outer] = [document.activeElement, afterPatch];
  afterPatch = [];
  patchContent(element, children);
  // Moving an element takes its focus away.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  for (const call of afterPatch) call();
  afterPatch = outer;
}

function patchContent(element, children) {
  if (typeof children[0] !== "function") return patchChildren(element, children);
  element.state ??= states.get(element.path) ?? new State(element.path);
  let made;
  try {
    made = children[0](element.state, element);
  } catch (error) {
    if (error === PENDING) return element.setAttribute("aria-busy", true);
    if (!(error instanceof LoadError)) reportError(error);
    made = failure(error);
  }
  element.removeAttribute("aria-busy");
  patchChildren(element, [made]);
}

function patchChildren(parent, children) {
  const old = new Map([...parent.childNodes].map((node) => [node.identity, node]));
  const seen = new Map();
  const described = children.flat(Infinity).filter(Boolean);
  const nodes = described.map((child) => {
    const name = `${child.selector ?? ""}#${child.attributes?.key ?? ""}`;
    seen.set(name, (seen.get(name) ?? 0) + 1);
    const identity = `${name}#${seen.get(name)}`;
    return old.get(identity) ?? Object.assign(createNode(child), { identity, path: `${parent.path ?? parent.id}/${identity}` });
  });
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, i) => {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    patchNode(node, described[i]);
  });
}

function createNode({ selector }) {
  if (!selector) return new Text();
  const [tag] = selector.split(".");
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function patchNode(node, child) {
  if (!child.selector) {
    const text = child.text ?? visible(shortened(String(child)));
    if (node.data !== text) node.data = text;
    return;
  }
  const { key, after, value, ...attributes } = child.attributes;
  attributes.class = [...child.selector.split(".").slice(1), attributes.class].filter(Boolean).join(" ") || null;
  const before = node.described ?? {};
  for (const name in { ...before, ...attributes }) {
    if (name !== "value" && attributes[name] !== before[name]) setAttribute(node, name, attributes[name]);
  }
  node.described = { ...attributes, value };
  patchContent(node, child.children);
  // What is being typed is left alone, unless the value itself has changed.
  const isTyping = node.tagName === "INPUT" && node === document.activeElement && value === before.value;
  if (value !== undefined && !isTyping && (node.value !== value || node.tagName === "OPTION")) node.value = value;
  if (after) afterPatch.push(() => after(node));
}

function setAttribute(element, name, value) {
  if (name.startsWith("on")) element[name] = value && ((event) => void value(event)); // false would cancel the event
  else if (name.startsWith("--")) element.style.setProperty(name, value ?? "");
  else if (value === undefined || value === null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
  else element.setAttribute(name, name === "title" || name === "aria-label" ? visible(shortened(value)) : value);
}

// Returns what `make` returned last time for this element and name, unless one of the inputs has changed.
function cached(element, name, inputs, make) {
  const last = (element.caches ??= {})[name];
  if (!last || inputs.some((input, i) => input !== last.inputs[i])) element.caches[name] = { inputs, result: make() };
  return element.caches[name].result;
}
