// The list of runs.

const RUNS_AT_ONCE = 100;
const MOST_FOLLOWED = 1000;
const RUN_FILTERS = {
  finding: { "": "All runs", any: "With findings" },
  status: { "": "Any status", error: "Failed", open: "Open", ok: "OK" },
  since: { "": "Any time", "1h": "Last hour", "24h": "Last day", "7d": "Last week" },
};
const RUN_COLUMNS = ["Run", "Findings", "Service", "Model", "Started", "Took", "Tokens", "Cost"];

function runsPage() {
  const search = searchBox(embedded ? "Filter these runs" : "Search every message", hashParams().q, (q) => replaceHash({ q, thorough: "" }));
  const filters = h("div.filters");
  const total = h("span.total");
  const rows = h("tbody");
  const notes = h("div.notes");
  const table = h("table.runs", h("thead", h("tr", RUN_COLUMNS.map((title) => h("th", title)))), rows);
  const tools = h("div.tools", h("h1", embedded ? "Runs with findings" : "Runs"), total, search, filters);
  const element = h("div.listing", tools, table, notes);
  let [shown, latest, drawn] = [[], 0, ""];

  async function load(offset, limit) {
    const request = ++latest;
    const answer = await loadRuns({ ...hashParams(), offset, limit });
    const runs = [...shown.slice(0, offset), ...answer.runs];
    const state = JSON.stringify([location.hash, runs, answer.total, answer.gave_up]);
    if (request !== latest || state === drawn) return;
    [shown, drawn] = [[...new Map(runs.map((run) => [run.trace_id, run])).values()], state];
    const focused = rows.querySelector("a:focus")?.href;
    fill(rows, shown.map(runRow));
    [...rows.querySelectorAll("a")].find((each) => each.href === focused)?.focus({ preventScroll: true });
    table.hidden = !shown.length;
    fill(total, answer.total === undefined ? `${count(shown.length)}${answer.more ? "+" : ""}` : count(answer.total));
    fill(notes, listNotes(answer, shown.length, () => report(load(shown.length, RUNS_AT_ONCE))));
  }

  const report = (loading) => loading.catch((error) => fill(notes, h("p.failure", error.message)));

  function step(by) {
    const links = [...rows.querySelectorAll("a.label")];
    links[Math.max(links.indexOf(document.activeElement) + by, 0)]?.focus();
  }

  poll(element, () => hashParams().q || shown.length > MOST_FOLLOWED || load(0, Math.max(shown.length, RUNS_AT_ONCE)));
  return {
    element,
    keys: { j: () => step(1), k: () => step(-1), ArrowDown: () => step(1), ArrowUp: () => step(-1) },
    nextMatch: () => step(1),
    update() {
      document.title = "Runs · capybara";
      if (document.activeElement !== search) search.value = hashParams().q ?? "";
      if (!embedded && !filters.contains(document.activeElement)) fill(filters, runFilters());
      report(load(0, RUNS_AT_ONCE));
    },
  };
}

function runFilters() {
  const menus = Object.entries(RUN_FILTERS).map(([name, choices]) => {
    const chosen = hashParams()[name] ?? "";
    const options = Object.entries({ [chosen]: chosen, ...choices }).map(([value, title]) => h("option", { value }, title));
    const menu = h("select", { "aria-label": name, onchange: () => replaceHash({ [name]: menu.value }) }, options);
    menu.value = chosen;
    return menu;
  });
  const others = ["service", "model", "version", "session", "user"].filter((name) => hashParams()[name]);
  return [others.map((name) => h("a.chip", { href: linkHere({ [name]: "" }) }, `${name}: ${hashParams()[name]} ×`)), menus];
}

function runRow(run) {
  const href = run.file ?? link({ run: run.trace_id, q: hashParams().q });
  const narrowing = (selector, name, value) =>
    h(selector, { href: embedded ? null : linkHere({ [name]: value }), title: value, tabindex: -1 }, value);
  const label = h("a.label", { href, title: run.label }, run.label || run.id);
  return h(
    "tr",
    { onclick: (event) => event.target.closest("a[href]") || label.click() },
    h(
      "td",
      h("div.line", run.status !== "ok" && h(`span.chip.${run.status}`, run.status === "error" ? "failed" : "open"), label),
      run.excerpt && h("div.found", h("span.role", ROLE_NAMES[run.role] ?? run.role), h("bdi", marked(run.excerpt))),
    ),
    h("td", h("div.chips", run.findings.map((type) => narrowing("a.chip.warning", "finding", type)))),
    h("td", narrowing("a", "service", run.service)),
    h("td", narrowing("a", "model", run.model)),
    [when(run.start), run.took, run.tokens, run.cost].map((text) => h("td", text)),
  );
}

function listNotes(answer, shown, onclick) {
  const narrowed = Object.keys(hashParams()).length > 0;
  const none = narrowed ? "No run matches." : embedded ? "No run has a finding." : "No runs yet. They will appear here as they are stored.";
  const thorough = h("a", { href: linkHere({ thorough: 1 }) }, "Search it all");
  return [
    !shown && !answer.gave_up && empty(none),
    answer.more && h("button.more", { onclick }, "Show more runs"),
    answer.gave_up && h("p", "These words are common, so only the newest text was searched. ", thorough),
    answer.lacks_content && h("p", "Some runs were stored without their content, and cannot be found by it."),
  ];
}
