// The front page: the main figures over time, the top problems, and what changed since the period before.

const TOP_PROBLEMS = 6;
const SCORES_CHARTED = 4;
// `runs` narrows or sorts the list that a figure leads to.
const FIGURES = {
  runs: { title: "Runs", runs: {} },
  failed: { title: "Failed", runs: { status: "error" } },
  flagged: { title: "With findings", runs: { finding: "any" } },
  cost: { title: "Cost", runs: { sort: "cost" } },
  p95: { title: "Latency, p95", runs: { sort: "duration" }, points: ["p95", "p50"] },
};

const card = (title, link, body) => h("section.card", h("header", h("h2", title), link), h("div.card-body", body));

function overviewPage() {
  if (!api("viewer").has_runs) return h("div.welcome", h("h1", NO_RUNS), h("p", "Send traces to a running pipeline, or look around first with ", h("code", "capybara demo"), "."));
  const filters = filtersOf(address, recentPeriod());
  const problems = h("a.more", { href: pageLink("problems", filters) }, "All problems →");
  return [
    toolbar("Overview", filters),
    h("div.figure-cards", () => figureCards(api("overview", filters), filters)),
    h("div.halves", card("Top problems", problems, () => topProblems(filters)), card("Since the period before", null, () => changes(filters))),
  ];
}

function figureCards(answer, filters) {
  if (!answer.now && !answer.before) return empty("No run matches in this period. ", h("a.more", { href: refiltered({ ...ANY_TIME, since: "all" }) }, "Show all time"));
  const names = Object.keys({ ...answer.now, ...answer.before }).filter((name) => name.startsWith("scores.")).slice(0, SCORES_CHARTED);
  const scores = names.map((name) => [name, { title: `Score: ${name.slice(7)}`, runs: { score: name.slice(7), sort: name, order: "asc" }, points: [name] }]);
  const unscored = h("section.card.figure-card", h("h2", "Scores"), h("p.absent", "No run has a numeric score in this period. Open a run to give one."));
  return [[...Object.entries(FIGURES), ...scores].map(([name, figure]) => figureCard(answer, filters, name, figure)), !scores.length && unscored];
}

function figureCard(answer, filters, name, { title, runs, points }) {
  const [now, before] = [answer.now?.[name], answer.before?.[name]];
  const describe = (bar) => {
    const figure = bar.figures?.[name];
    const drawn = points ? { points: points.map((each) => bar.figures?.[each]?.value) } : { parts: [figure?.value ?? 0] };
    return { href: runsLink(filters, { ...runs, ...timesOf(bar) }), lines: figure ? [figure.text, figure.note] : [bar.figures ? "Not known" : "No runs"], ...drawn };
  };
  const arrow = !now || !before || now.text === before.text ? "" : now.value > before.value ? "↑ from " : "↓ from ";
  const earlier = before && h("a.earlier", { href: runsLink(filters, { ...runs, ...timesOf(answer.before_times) }), title: "In the period before" }, arrow || "was ", before.text);
  return h(
    "section.card.figure-card",
    { key: name, class: `of-${name.split(".")[0]}` },
    h("h2", title),
    h("div.headline", h("a.number", { href: runsLink(filters, runs) }, now?.text ?? (name === "runs" ? "0" : "–")), h("span.note-text", now?.note), earlier),
    timeChart(answer, filters, describe),
  );
}

function topProblems(filters) {
  const answer = api("problems", { ...filters, limit: TOP_PROBLEMS });
  if (!answer.problems.length) return empty(answer.muted ? `None, besides ${count(answer.muted)} muted.` : "No finding in this period.");
  const row = (problem) =>
    h(
      "div.top-problem",
      { key: problem.fingerprint, class: problem.severity },
      h("a.about", { href: problemLink(problem, filters) }, problemName(problem), h("bdi.words", problem.summary)),
      sparkline(problem.trend, `Runs by ${answer.period}`),
      h("a.figure", { href: problemRunsLink(problem, filters) }, h("b", count(problem.runs)), problem.runs === 1 ? "run" : "runs"),
    );
  return h("div", { onpointerleave: redraw }, (state, element) => {
    const { rows } = steadyRows(state, element.matches(":hover") && matchMedia("(hover)").matches, answer.problems, (each) => each.fingerprint, answer.more);
    return rows.map(([each, isGone]) => !isGone && row(each));
  });
}

function changes(filters) {
  const answer = api("changes", filters);
  if (!answer.before) return empty("Choose a period, to compare it with the one before.");
  if (!answer.before.runs || !answer.runs) return empty(`There is nothing to compare: ${answer.runs ? "the period before" : "this period"} has no runs.`);
  const changed = ["worse", "better"].flatMap((verdict) => answer.metrics.filter((metric) => metric.verdict === verdict));
  const steady = answer.metrics.filter((metric) => !changed.includes(metric) && !metric.name.startsWith("findings.") && metric.a !== null && metric.b !== null);
  const row = (metric) =>
    h(
      "div.change-row",
      { key: metric.name, class: steady.includes(metric) && "steady", title: metric.text.verdict },
      h("bdi.words", metricTitle(metric.name)),
      changed.includes(metric) && verdictChip(metric),
      h("a.figure", { href: metricLink(metric, { ...filters, ...timesOf(answer.before) }) }, metric.text.a),
      h("span.figure", "→"),
      h("a.figure.value", { href: metricLink(metric, filters) }, metric.text.b),
    );
  const basis = `${plural(answer.runs, "run")}, against ${count(answer.before.runs)} before. `;
  return [paged([...changed, ...steady], 8, row), h("p.remark", basis, changed.length ? "Unmarked differences may be chance." : "No difference stands out from chance.")];
}
