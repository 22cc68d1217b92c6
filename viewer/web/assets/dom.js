// DOM helpers. Every string becomes a text node, with invisible and reordering characters escaped.

// Joiners stay: emoji and several scripts need them.
const UNSEEN = /(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Cs}]/gu;
const LONGEST_LABEL = 2000;

function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, (character) => {
    const code = character.codePointAt(0);
    const [mark, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return `\\${mark}${code.toString(16).padStart(digits, "0")}`;
  });
}

// Any name or id may be megabytes long. Content that is to be read whole goes through `longText`.
const shortened = (text) => (text.length > LONGEST_LABEL ? `${text.slice(0, LONGEST_LABEL)}…` : text);

// h("a.quiet", {href}, "text", child). Names that start with `on` are listeners, and with `--` CSS variables.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, name === "title" ? visible(shortened(value)) : value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  const kept = children.flat(Infinity).filter((child) => child);
  element.replaceChildren(...kept.map((child) => (typeof child === "string" ? visible(shortened(child)) : child)));
  return element;
}

const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const facts = (...parts) => h("span.facts", parts.flat().map((part) => part && h("bdi", part)));
const empty = (text) => h("p.empty", text);
const byId = (id) => document.getElementById(id);

function when(iso) {
  if (!iso) return "";
  const date = new Date(iso);
  const recent = Math.abs(Date.now() - date) < 183 * 864e5;
  const detail = recent ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : { year: "numeric" };
  return date.toLocaleString("en-US", { month: "short", day: "numeric", ...detail });
}

// Returns a placeholder element, later filled with the promise's result or error.
function awaited(promise) {
  const holder = h("div.awaited", { "aria-busy": true });
  promise
    .then((content) => fill(holder, content))
    .catch((error) => fill(holder, h("p.failure", error.message)))
    .finally(() => holder.removeAttribute("aria-busy"));
  return holder;
}

// A collapsible <details> element, whose content is built when it is first opened.
function fold(summary, make, open = false) {
  const details = h("details", h("summary", summary));
  const build = () => details.children.length === 1 && details.append(h("div.folded", make()));
  details.addEventListener("toggle", build);
  if (open) build();
  details.open = open;
  return details;
}

// Renders one page of a long list, with a "Show more" button.
function paged(items, size, render, from = 0) {
  const shown = items.slice(from, from + size).map((item, offset) => render(item, from + offset));
  const left = items.length - from - size;
  if (left <= 0) return shown;
  const onclick = () => more.replaceWith(...paged(items, size, render, from + size));
  const more = h("button.more", { onclick }, `Show more (${count(left)} left)`);
  return [...shown, more];
}

function copyButton(text, label = "Copy") {
  const onclick = async () => {
    try {
      await navigator.clipboard.writeText(text());
      fill(button, "Copied");
    } catch {
      fill(button, "The browser refused");
    }
    setTimeout(() => fill(button, label), 1200);
  };
  const button = h("button.quiet.copy", { onclick }, label);
  return button;
}

function searchBox(placeholder, value, onSearch) {
  let timer;
  const box = h("input", { id: "search", type: "search", placeholder, value, "aria-label": placeholder });
  box.autocomplete = "off";
  box.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => box.isConnected && onSearch(box.value), 180);
  });
  return box;
}
