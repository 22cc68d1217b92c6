// The ranked list of problems, and one problem's page.

const PROBLEMS_AT_ONCE = 50;
const EXAMPLE_RUNS = 8;
const MUTE_LENGTHS = [["", "Until unmuted"], ["24h", "For a day"], ["7d", "For a week"], ["30d", "For 30 days"]];

const problemLink = (problem, filters) => pageLink("problems", filters, { problem: problem.fingerprint });
const problemRunsLink = (problem, filters, more) => runsLink(filters, { problem: problem.fingerprint, muted: problem.muted ? "1" : filters.muted, ...more });
const problemChips = (problem) => [problem.new && h("span.chip.new", { title: "Seen only in the latest version" }, "new"), problem.muted && h("span.chip", "muted")];
const problemName = (problem) =>
  h("span.line", h(`span.chip.${problem.severity}`, { title: problem.severity }, problem.type), problemChips(problem), facts(problem.tool, problem.service));

function problemsPage() {
  const { problem, ...filters } = filtersOf(address, recentPeriod());
  if (problem) return problemPage(problem, filters);
  const isMuted = address.show === "muted";
  const load = askApi("problems", { ...filters, show: address.show, offset: address.offset, limit: PROBLEMS_AT_ONCE });
  const tab = (title, show, total) => ({ title: [title, total >= 0 && h("span.aside", count(total))], href: refiltered({ show }), current: isMuted === Boolean(show) });
  const table = (answer) => [
    listTable({
      name: "problems",
      noun: "problem",
      key: queryOf(address),
      head: Object.entries({ label: "Problem", trend: "Trend", versions: "Versions", runs: "Runs", share: "Share", last: "Last seen" }).map(([name, title]) => h(`th.of-${name}`, title)),
      answer,
      rows: answer.problems,
      idOf: (each) => each.fingerprint,
      cells: (each) => problemCells(each, answer, filters),
    }),
    !answer.problems.length && empty(isMuted ? "No muted problem was seen in this period." : "No problem was seen in this period."),
    pager(answer, PROBLEMS_AT_ONCE),
  ];
  return [toolbar("Problems", filters), tabs([tab("Active", "", load.data?.active), tab("Muted", "muted", load.data?.muted)]), h("div", () => table(need(load)))];
}

function problemCells(problem, answer, filters) {
  const version = ({ name, runs }) => h("a.chip", { href: problemRunsLink(problem, filters, { version: name }), title: `${name}: ${plural(runs, "run")}` }, name);
  const more = problem.versions.length - 3;
  return [
    h("td.of-label", problemName(problem), h("a.label", { href: problemLink(problem, filters), title: problem.summary }, problem.summary), h("p.meaning", problem.about?.description)),
    h("td.of-trend", { class: problem.severity }, sparkline(problem.trend, `Runs by ${answer.period}`)),
    h("td.of-versions", h("div.chips", problem.versions.slice(0, 3).map(version), more > 0 && h("span.chip.rest", `+${more}`))),
    h("td.of-runs", runCount(problem.runs, problemRunsLink(problem, filters))),
    h("td.of-share", { title: "Of its service's runs" }, problem.text.share),
    h("td.of-last", when(problem.last_seen)),
  ];
}

function problemPage(fingerprint, filters) {
  current.up = pageLink("problems", filters);
  const title = [h("a.crumb", { href: current.up }, "Problems"), h("code", fingerprint)];
  return [toolbar(title, filters), h("div.stacked", { key: fingerprint }, () => problemDetails(api(`problems/${encodeURIComponent(fingerprint)}`, filters), filters))];
}

function problemDetails(answer, filters) {
  const [problem] = answer.problems;
  if (!problem) return empty("This problem has no findings left.");
  const counted = answer.elsewhere ? {} : filters;
  const runs = problemRunsLink(problem, counted);
  const describe = (bar) => {
    const seen = problem.trend[answer.bars.indexOf(bar)];
    return { href: problemRunsLink(problem, filters, timesOf(bar)), lines: [plural(seen, "run")], parts: [seen] };
  };
  const version = ({ name, runs: seen, of, share, text }) =>
    h("a.share-row", { href: problemRunsLink(problem, filters, { version: name }) }, h("bdi.words", name), h("span.meter", h("i", { "--for": share })), h("span.figure.value", text), h("span.figure", `${count(seen)} of ${count(of)}`));
  const examples = () => api("runs", { ...parseAddress(runs), page: "", limit: EXAMPLE_RUNS, total: "no" }).runs.map((run) => runLine(run, link({ run: run.trace_id, list: runs.slice(1) })));
  return [
    h("div.problem-head", problemName(problem), h("h2", { dir: "auto" }, problem.summary), h("div.muting", (state) => muteForm(problem, state))),
    answer.elsewhere && h("p.remark", "No run that matches the filters has this problem. The totals are for all of its runs."),
    h(
      "div.tiles",
      tile("Runs", count(problem.runs), `${problem.text.share} of its service's runs`, runs),
      tile("Cost of those runs", problem.text.cost, problem.text.wasted && `${problem.text.wasted} of it wasted`, problemRunsLink(problem, counted, { sort: "cost" })),
      tile("First seen", when(problem.first_seen), problem.first_version && `in ${problem.first_version}`, problemRunsLink(problem, {}, { sort: "start", order: "asc" })),
      tile("Last seen", when(problem.last_seen), problem.last_version && `in ${problem.last_version}`, runs),
    ),
    h(
      "div.halves",
      { class: problem.severity },
      h("div.stacked", card(`Runs by ${answer.period}`, null, timeChart(answer, filters, describe)), card("Example runs", h("a.more", { href: runs }, "All runs →"), examples)),
      h(
        "div.stacked",
        problem.about && [card("What it means", null, h("p.advice", problem.about.meaning)), card("What to try", null, h("p.advice", problem.about.advice))],
        problem.versions.length > 0 && card("Versions that have it", null, problem.versions.map(version)),
      ),
    ),
  ];
}

const tile = (title, figure, note, href) => h("a.card.tile", { href }, h("h2", title), h("span.number", figure), h("span.note-text", note));

function muteForm({ fingerprint, mute }, state) {
  const canWrite = viewer().can_write;
  const refusal = state.error && h("span.refusal", { role: "alert" }, state.error);
  if (mute) {
    const about = facts(`Muted ${when(mute.since)}${mute.author ? ` by ${mute.author}` : ""}`, mute.until && `until ${when(mute.until)}`, mute.reason);
    const onsubmit = submitting(state, () => write(`problems/${fingerprint}/unmute`));
    const undo = mute.fingerprint ? canWrite && h("button.button", "Unmute") : h("span.aside", "with others of its kind, by `capybara mute`");
    return h("form.inline", { onsubmit }, about, undo, refusal);
  }
  const onsubmit = submitting(state, () => write(`problems/${fingerprint}/mute`, { reason: state.reason, for: state.length ?? "" }).then(() => state.keep({ reason: "" })));
  const reason = field(state, "reason", { placeholder: "Why mute it?", "aria-label": "Reason", required: true });
  return canWrite && h("form.inline", { onsubmit }, reason, menu("For how long", MUTE_LENGTHS, state.length ?? "", (length) => state.set({ length })), h("button.button", "Mute"), refusal);
}
