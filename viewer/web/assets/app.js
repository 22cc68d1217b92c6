// Draws the page that the address names, and handles the keys that all pages share.
// Whatever changes (the address, an answer, a reader's state), the whole page is described again and then patched.

const PAGES = {
  overview: { title: "Overview", key: "o", show: overviewPage },
  problems: { title: "Problems", key: "p", show: problemsPage },
  runs: { title: "Runs", key: "r", show: runsPage },
  sessions: { title: "Sessions", key: "s", show: sessionsPage },
  cost: { title: "Cost", key: "c", show: costPage },
  compare: { title: "Compare", key: "v", show: comparePage },
};
const ANNOUNCED_MS = 3000;

let current; // what drawing learns of the page: its title, its keys, and where `up` leads
let announcement = "";
let isRedrawDue = false;
let lastKey = "";

// An address with filters and no page is a list of runs.
function pageName() {
  if (embedded) return embedded.run ? "run" : "runs";
  if (address.run) return "run";
  return Object.hasOwn(PAGES, address.page) ? address.page : Object.keys(address).length && !address.page ? "runs" : "overview";
}

function drawPage() {
  isRedrawDue = false;
  const name = pageName();
  const list = embedded ? embedded.index : address.list ? link(parseAddress(address.list)) : link({ page: "runs" });
  current = { title: PAGES[name]?.title ?? "Run", keys: {}, up: name === "run" ? list : null };
  searchPattern = cached(document, "pattern", [address.q], () => phrase(address.q));
  trackingLoads(() => {
    draw(byId("main"), name === "run" ? h("div.run", { key: address.run }, runPage) : h("div.page", { key: name }, PAGES[name].show));
    draw(byId("navigation"), navigation(name));
    draw(byId("status"), status());
  });
  document.title = `${visible(shortened(current.title))} · capybara`;
  restorePlace();
}

function redraw() {
  if (!isRedrawDue) queueMicrotask(() => isRedrawDue && drawPage());
  isRedrawDue = true;
}

// The service, the environment and the period go with the reader from page to page.
function linkToPage(page) {
  const { service, environment, since } = address.list ? parseAddress(address.list) : address;
  return link({ page, service, environment, since: since === "all" || PERIODS.some(([value]) => value === since) ? since : "" });
}

function goUp(event) {
  event?.preventDefault();
  if (!current.up) return;
  expectsReturn = true;
  location.href = current.up;
}

function navigation(name) {
  if (embedded) return current.up && h("a.quiet", { href: current.up, title: "Up to the list (u)" }, "← Runs");
  return Object.entries(PAGES).map(([page, { title, key }]) => {
    const isUp = page === "runs" && name === "run";
    const about = { href: isUp ? current.up : linkToPage(page), onclick: isUp ? (event) => event.ctrlKey || event.metaKey || goUp(event) : null };
    return h("a", { ...about, title: `${title} (g ${key})`, "aria-current": page === name || isUp }, title);
  });
}

function status() {
  const { user, can_write: canWrite, can_sign_out: canSignOut } = viewer();
  const errors = [...inUse].map((load) => load.error);
  const refusal = errors.find((error) => error?.status === 401);
  if (refusal) return h("span.error", refusal.message, " ", h("button.more", { onclick: () => location.reload() }, "Reload"));
  const trouble = errors.find((error) => error?.isPassing);
  if (trouble) return h("span.error", { title: trouble.message }, `Not up to date. ${trouble.message}`);
  return announcement ? h("span.good", announcement) : !embedded && h("span.idle", facts(user, canWrite === false && "read-only", canSignOut && h("a", { href: `${BASE}logout` }, "Sign out")));
}

function announce(text) {
  announcement = text;
  setTimeout(() => announcement === text && ((announcement = ""), redraw()), ANNOUNCED_MS);
  redraw();
}

function toggleTheme() {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  stored("theme", (root.theme = isDark ? "light" : "dark"));
}

const SHARED_KEYS = {
  "/": () => byId("search")?.select(),
  "?": () => byId("keys").togglePopover(),
  t: toggleTheme,
  u: () => goUp(),
};

// An action that returns "ignored" leaves its key to the browser.
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
    if (event.key === "Enter" && event.target.id === "search") (event.preventDefault(), current.nextMatch?.(event.shiftKey ? -1 : 1));
    return;
  }
  const page = lastKey === "g" && !embedded && Object.keys(PAGES).find((name) => PAGES[name].key === event.key);
  const action = page ? () => go(linkToPage(page)) : (current.keys[event.key] ?? SHARED_KEYS[event.key]);
  lastKey = event.key;
  if (action && action() !== "ignored") event.preventDefault();
}

document.documentElement.dataset.theme = stored("theme") ?? "";
document.body.classList.toggle("exported", Boolean(embedded));
byId("theme").addEventListener("click", toggleTheme);
addEventListener("keydown", onKey);
addEventListener("hashchange", onHashChange);
// A list that was held still is let go, and the reader's own scrolling ends a return to an earlier place.
byId("main").addEventListener("scrollend", ({ target }) => target.scrollTop || redraw());
for (const name of ["wheel", "touchmove"]) addEventListener(name, () => (returningTo = null), { passive: true });
history.replaceState({ isVisited: true }, "");
setInterval(refreshInUse, 250);
drawPage();
