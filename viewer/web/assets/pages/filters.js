// The filters in the address. The same list decides what is sent and what is shown, so the two cannot differ.

const FILTERS = {
  service: "Service",
  environment: "Environment",
  version: "Version",
  model: "Model",
  user: "User",
  session: "Session",
  finding: "Finding",
  status: "Status",
  score: "Score",
  where: "Attribute",
  min_cost: "Cost at least",
  source: "Source",
  problem: "Problem",
  since: "Active since",
  from: "Started from",
  until: "Started before",
  side: "Only",
  muted: "With muted findings",
  replays: "Counting replays",
  all: "With other traces",
};
const SWITCHES = ["muted", "replays", "all"];
const SUGGESTED = ["service", "environment", "version", "model", "user", "session", "finding", "status", "score", "where", "source"];
const TIME_HINT = "2h, 7d or 2026-03-01";
const FILTER_HINTS = { score: "helpful<0.5", where: "tenant=acme", min_cost: "0.25", since: TIME_HINT, from: TIME_HINT, until: TIME_HINT };
const PERIODS = [["1h", "Last hour"], ["24h", "Last 24 hours"], ["7d", "Last 7 days"], ["14d", "Last 14 days"], ["30d", "Last 30 days"], ["90d", "Last 90 days"]];
const ANY_TIME = { since: "", from: "", until: "" };

// The filters of an address. If it names no time, `period` applies; `since=all` lifts that.
function filtersOf(given, period = "") {
  const filters = Object.fromEntries(Object.entries(given).filter(([name]) => Object.hasOwn(FILTERS, name)));
  if (!filters.since && !filters.from && !filters.until) filters.since = period;
  return filters.since === "all" ? { ...filters, since: "" } : filters;
}

const recentPeriod = () => (api("viewer").is_recent ? "7d" : "");

// A link to a page that shows these filters, whatever period it would choose itself.
const pageLink = (page, filters, more = {}) =>
  link({ page, ...filters, since: filters.since || (filters.from || filters.until || page === "runs" ? "" : "all"), ...more });

// Adds conditions to filters. One on a key that is already filtered by goes in `where`, so that both hold.
function runsLink(filters, more = {}) {
  const narrowed = { ...filters };
  for (const [name, value] of Object.entries(more)) {
    if (REPEATABLE.includes(name)) narrowed[name] = [...new Set([...(filters[name] ?? []), value])];
    else if (name === "finding" && filters.finding && filters.finding !== "any") narrowed.where = value === "any" || value === filters.finding ? narrowed.where : [...(narrowed.where ?? []), `finding=${value}`];
    else narrowed[name] = value;
  }
  return pageLink("runs", narrowed);
}

const refiltered = (changes) => linkHere({ page: pageName(), ...changes, offset: "" });

// A page's heading and tools. `menus` holds the choices of the filters that have a menu; the others are chips.
function toolbar(title, filters, { menus = {}, extra } = {}) {
  const hasPreset = PERIODS.some(([value]) => value === filters.since);
  const isCustom = Boolean(filters.from || filters.until || (filters.since && !hasPreset));
  const periods = [...(isCustom ? [["custom", "Custom time"]] : []), ...PERIODS, ["all", "All time"]];
  const period = menu("Period", periods, isCustom ? "custom" : filters.since || "all", (since) => since === "custom" || go(refiltered({ ...ANY_TIME, since })));
  const own = Object.entries(menus).map(([name, choices]) => menu(FILTERS[name], choices, filters[name] ?? "", (value) => go(refiltered({ [name]: value }))));
  const chipped = Object.keys(FILTERS).filter((name) => filters[name] && !menus[name] && (name !== "since" || isCustom));
  const chips = chipped.flatMap((name) => [filters[name]].flat().map((value) => filterChip(filters, name, value)));
  return h("header.tools", h("div.tool-row", h("h1", title), extra, own, period, h("div.adder", filterAdder)), chips.length > 0 && h("div.filters", chips));
}

function filterChip(filters, name, value) {
  const rest = REPEATABLE.includes(name) ? filters[name].filter((each) => each !== value) : "";
  const shown = name in ANY_TIME && /^\d{4}-.*T.*Z$/.test(value) && Date.parse(value) ? when(value) : value;
  const about = { key: `${name} ${value}`, href: refiltered({ [name]: rest }), title: "Remove this filter" };
  return h("a.filter", about, h("span", FILTERS[name]), !SWITCHES.includes(name) && h("bdi", shown), h("span", { "aria-hidden": true }, "×"));
}

function filterAdder(state, element) {
  const [name, isOpen] = [state.name ?? "service", element.isOpen];
  const show = (to) => ((element.isOpen = to), state.set({ value: "" }));
  current.keys.f = () => show(true);
  const button = h("button.button", { "aria-expanded": Boolean(isOpen), title: "Add a filter (f)", onclick: () => show(!isOpen) }, "+ Filter");
  if (!isOpen) return button;
  const onsubmit = (event) => {
    event.preventDefault();
    const value = SWITCHES.includes(name) ? "1" : state.value.trim();
    go(refiltered({ [name]: REPEATABLE.includes(name) ? [...new Set([...(address[name] ?? []), value])] : value }));
    show(false);
    element.firstChild.focus();
  };
  const values = (SUGGESTED.includes(name) && askApi("values", { key: name, service: name === "service" ? "" : address.service }).data) || [];
  const names = Object.entries(FILTERS).filter(([each]) => each !== "side");
  const form = h(
    "form.popup",
    { onsubmit, onkeydown: ({ key }) => key === "Escape" && (show(false), element.firstChild.focus()), after: (made) => cached(made, "focus", [], () => made.firstChild.focus()) },
    menu("Filter by", names, name, (chosen) => state.set({ name: chosen, value: "" })),
    !SWITCHES.includes(name) && field(state, "value", { list: "suggestions", "aria-label": "Value", placeholder: FILTER_HINTS[name] ?? "Value", required: true }),
    h("datalist", { id: "suggestions" }, values.map((value) => h("option", { value }))),
    h("button.button.primary", "Add"),
  );
  return [button, form];
}
