// The list of runs.

const RUNS_AT_ONCE = 100;
const RUN_MENUS = {
  finding: [["", "All runs"], ["any", "With findings"]],
  status: [["", "Any status"], ["error", "Failed"], ["open", "Open"], ["ok", "OK"]],
};
const NO_RUNS = "No runs yet. They will appear here as they are stored.";
const SCORE_COLUMNS = 3;
// Each column's title, by what it sorts by. The columns of scores come after the first two.
const RUN_COLUMNS = { label: "Run", findings: "Findings", service: "Service", model: "Model", start: "Started", duration: "Took", tokens: "Tokens", cost: "Cost" };
const ASCENDING_FIRST = ["label", "service", "model"];

function askRuns(list, limit = RUNS_AT_ONCE) {
  const { q, sort, order, offset, thorough } = list;
  if (!embedded) return askApi("runs", { ...filtersOf(list), q, sort, order, offset, thorough, limit, total: "no" });
  const runs = embedded.runs.filter((run) => !searchPattern || hasMatch([run.label, run.id, run.service, run.model, ...run.findings].join(" ")));
  const from = Number(offset ?? 0);
  return { data: { runs: runs.slice(from, from + limit), total: runs.length, more: from + limit < runs.length } };
}

function runsPage() {
  const [filters, load] = [filtersOf(address), askRuns(address)];
  const search = searchBox(embedded ? "Filter these runs" : "Search messages, or an id", (q) => replaceAddress(refiltered({ q, thorough: "" })));
  const found = load.data && `${count(Number(address.offset ?? 0) + load.data.runs.length)}${load.data.more ? "+" : ""}`;
  const total = embedded ? load.data.total : address.q ? null : askApi("count", filters).data?.total;
  const extra = [h("span.total", address.q && !embedded ? found : total >= 0 && count(total)), search];
  return [
    embedded ? h("header.tools", h("div.tool-row", h("h1", "Runs with findings"), extra)) : toolbar("Runs", filters, { menus: RUN_MENUS, extra }),
    h("div", () => runsTable(need(load), filters)),
  ];
}

function runsTable(answer, filters) {
  const list = queryOf(address);
  const wanted = [address.sort?.match(/^scores\.(.*)/s)?.[1], stored("score")].filter(Boolean);
  const present = [...new Set(answer.runs.flatMap((run) => Object.keys(run.scores)))].sort();
  const scores = [...new Set([...wanted.filter((name) => present.includes(name)), ...present])].slice(0, SCORE_COLUMNS).sort();
  const columns = Object.entries(RUN_COLUMNS).toSpliced(2, 0, ...scores.map((name) => [`scores.${name}`, name]));
  const table = listTable({
    name: "runs",
    noun: "run",
    key: list,
    head: columns.map(([sort, title]) => sortingHeader(sort, title)),
    answer,
    rows: answer.runs,
    idOf: (run) => run.trace_id,
    cells: (run) => runCells(run, list, columns),
    onShown: (ids) => (queue = { list, ids }),
  });
  return [table, h("div.notes", listNotes(answer, filters)), pager(answer, RUNS_AT_ONCE)];
}

function sortingHeader(sort, title) {
  const [name] = sort.split(".");
  if (embedded) return h(`th.of-${name}`, title);
  const [isSorted, isAscending] = [sort === (address.sort ?? "start"), address.order === "asc"];
  const order = (isSorted ? !isAscending : ASCENDING_FIRST.includes(name)) ? "asc" : "";
  const about = { "aria-sort": isSorted ? (isAscending ? "ascending" : "descending") : null };
  return h(`th.of-${name}`, about, h("a", { href: refiltered({ sort, order }), title: `Sort by ${sort}` }, title));
}

function runCells(run, list, columns) {
  const href = run.file ?? link({ run: run.trace_id, q: run.role === "id" ? "" : address.q, list });
  const narrowed = (changes) => (embedded ? null : refiltered(changes));
  const narrowing = (name, text = run[name]) => text && h("a", { href: narrowed({ [name]: run[name] }), title: text }, text);
  const cells = {
    label: [
      h("div.line", statusChip(run), run.replay_of && h("span.chip", "replay"), h("a.label", { href, title: run.label }, run.label || run.id)),
      run.excerpt && h("div.found", h("span.role", ROLE_NAMES[run.role] ?? run.role), h("bdi", marked(run.excerpt))),
    ],
    findings: findingChips(run, 2, (finding) => narrowed({ finding })),
    ...Object.fromEntries(Object.entries(run.scores).map(([name, value]) => [`scores.${name}`, h("span", { title: value }, value)])),
    service: [narrowing("service"), " ", narrowing("version")],
    model: narrowing("model"),
    start: when(run.start),
    duration: run.took,
    tokens: run.tokens,
    cost: run.cost,
  };
  return columns.map(([sort]) => h(`td.of-${sort.split(".")[0]}`, cells[sort]));
}

function listNotes(answer, filters) {
  const isNarrowed = address.q || address.offset || (!embedded && Object.values(filters).some(Boolean));
  const none = isNarrowed ? ["No run matches. ", answer.why_empty?.replace(/^n/, "N")] : embedded ? "No run has a finding." : NO_RUNS;
  const thorough = h("a", { href: linkHere({ thorough: 1 }) }, "Search it all");
  return [
    !answer.runs.length && !answer.gave_up && empty(none),
    answer.gave_up && h("p", "These words are common, so only the newest text was searched. ", thorough),
    answer.sorted_among && h("p", `Only the newest ${count(answer.sorted_among)} matches were sorted.`),
    answer.lacks_content && h("p", "Some runs were stored without their content, and cannot be found by it."),
  ];
}
