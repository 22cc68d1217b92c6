// The small parts that every page uses.

const SEVERITIES = ["error", "warning", "note"];

const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const facts = (...parts) => h("span.facts", parts.flat().map((part) => part && h("bdi", part)));
const empty = (...text) => h("p.empty", text);
const section = (title, ...body) => h("section", h("h2", title), body);
const statusChip = ({ status }) => status !== "ok" && h(`span.chip.${status}`, status === "error" ? "failed" : "open");
const failure = (error) => h("p.failure", { role: "alert" }, error.message, error.isPassing && " Trying again…");

const isRecent = (date) => Math.abs(Date.now() - date) < 183 * 864e5; // so that its year goes without saying

function when(iso) {
  if (!iso) return "";
  const date = new Date(iso);
  const detail = isRecent(date) ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : { year: "numeric" };
  return formatDate(date, { month: "short", day: "numeric", ...detail });
}

const dateFormats = {};
const formatDate = (date, options) => (dateFormats[JSON.stringify(options)] ??= new Intl.DateTimeFormat("en-US", options)).format(date);

// A collapsible <details> element, whose content is built only while it is open.
function fold(summary, make, startsOpen = false) {
  return h("details", { after: (element) => (element.open = element.state.open ?? startsOpen) }, (state) => {
    const open = state.open ?? startsOpen;
    const onclick = (event) => (event.preventDefault(), state.set({ open: !open }));
    return [h("summary", { onclick }, summary), open && h("div.folded", make)];
  });
}

// The start of a long list, with a "Show more" button. The first `least` items are always shown.
function paged(items, size, render, least = 0) {
  if (items.length <= size) return h("div.paged", () => items.map(render));
  return h("div.paged", (state) => {
    const shown = Math.max(state.shown ?? size, least);
    const onclick = () => state.set({ shown: shown + size });
    return [items.slice(0, shown).map(render), items.length > shown && h("button.more", { onclick }, `Show more (${count(items.length - shown)} left)`)];
  });
}

// Browsers offer the clipboard API only over https and on loopback, so elsewhere the copy command is used.
async function copyText(text) {
  if (await navigator.clipboard?.writeText(text).then(() => true, () => false)) return true;
  const [focused, field] = [document.activeElement, Object.assign(document.createElement("textarea"), { value: text, className: "unseen" })];
  document.body.append(field);
  field.select();
  const isCopied = document.execCommand("copy");
  field.remove();
  focused.focus({ preventScroll: true });
  return isCopied;
}

function copyButton(text, label = "Copy") {
  const onclick = async ({ currentTarget: { state } }) => {
    state.set({ outcome: (await copyText(text())) ? "Copied" : "The browser refused" });
    setTimeout(() => state.set({ outcome: null }), 1200);
  };
  return h("button.quiet.copy", { onclick }, (state) => state.outcome ?? label);
}

let typing; // the timer of a search that is not yet in the address

function searchBox(placeholder, onSearch) {
  const submit = (box) => (clearTimeout(typing), box.isConnected && box.value !== (address.q ?? "") && onSearch(box.value));
  const oninput = ({ target }) => (clearTimeout(typing), (typing = setTimeout(submit, 180, target)));
  const about = { id: "search", type: "search", autocomplete: "off", placeholder, "aria-label": placeholder };
  return h("input", { ...about, value: address.q ?? "", oninput, onchange: ({ target }) => submit(target) });
}

// A <select>. `choices` holds pairs of a value and its title; a chosen value that is not among them is added.
function menu(label, choices, chosen, onChoose) {
  const every = choices.some(([value]) => value === chosen) ? choices : [[chosen, chosen], ...choices];
  const options = every.map(([value, title]) => h("option", { key: value, value }, title));
  return h("select", { "aria-label": label, value: chosen, onchange: ({ target }) => onChoose(target.value) }, options);
}

// An <input> whose text is kept in `state[name]`.
const field = (state, name, attributes) =>
  h("input", { name, autocomplete: "off", value: state[name] ?? "", oninput: ({ target }) => state.set({ [name]: target.value }), ...attributes });

// A form's submit handler. While `send` runs `state.busy` is set, and if it fails `state.error` is.
const submitting = (state, send) => async (event) => {
  event.preventDefault();
  if (state.busy) return;
  state.set({ busy: true, error: null });
  await send().catch((error) => state.keep({ error: error.message }));
  state.set({ busy: false });
};

const tabs = (entries) =>
  h("nav.tabs", entries.map(({ title, href, current, hint }) => h("a", { href, title: hint, "aria-current": current }, title)));

// A sandboxed frame, as CI systems show reports in, has no storage.
function stored(name, value) {
  try {
    return value === undefined ? localStorage.getItem(name) : localStorage.setItem(name, value);
  } catch {
    return null;
  }
}
