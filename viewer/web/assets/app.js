// The router: shows the page named by the URL hash, and handles the keys that all pages share.

let page, pageId;
let listAddress = embedded ? embedded.index : "#";

function route() {
  const { run, q } = hashParams();
  const id = embedded ? embedded.run?.trace_id : run;
  searchPattern = phrase(q);
  if (!embedded && !id) listAddress = location.hash || "#";
  Object.assign(byId("home"), { href: listAddress, hidden: !id || !listAddress });
  if (!page || id !== pageId) {
    [page, pageId] = [id ? runPage(id) : runsPage(), id];
    fill(byId("main"), page.element);
  }
  page.update();
}

function toggleTheme() {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
  withStorage(() => localStorage.setItem("theme", root.theme));
}

// A sandboxed frame, as CI systems show reports in, has no storage.
function withStorage(use) {
  try {
    use();
  } catch {}
}

const SHARED_KEYS = {
  "/": () => byId("search")?.select(),
  "?": () => byId("keys").togglePopover(),
  t: toggleTheme,
  u: () => byId("home").hidden || byId("home").click(),
};

// An action that returns "ignored" leaves its key to the browser.
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input")) {
    if (event.key === "Escape") event.target.blur();
    if (event.key === "Enter") (event.preventDefault(), page.nextMatch(event.shiftKey ? -1 : 1));
  } else if (!event.target.matches("select")) {
    const action = page.keys[event.key] ?? SHARED_KEYS[event.key];
    if (action && action() !== "ignored") event.preventDefault();
  }
}

withStorage(() => (document.documentElement.dataset.theme = localStorage.getItem("theme") ?? ""));
byId("theme").addEventListener("click", toggleTheme);
addEventListener("keydown", onKey);
addEventListener("hashchange", route);
route();
