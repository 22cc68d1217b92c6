// The list of sessions, and one session as a conversation.

const SESSIONS_AT_ONCE = 100;
const EXCHANGES_AT_ONCE = 50;
const SESSION_COLUMNS = { label: "Opening question", findings: "Trouble", session: "Session", user: "User", service: "Service", runs: "Runs", cost: "Cost", last: "Last active" };

function sessionsPage() {
  if (address.id) return sessionPage(address.id);
  const filters = filtersOf(address);
  const load = askApi("sessions", { ...filters, offset: address.offset, limit: SESSIONS_AT_ONCE });
  const table = (answer) => [
    listTable({
      name: "sessions",
      noun: "session",
      key: queryOf(address),
      head: Object.entries(SESSION_COLUMNS).map(([name, title]) => h(`th.of-${name}`, title)),
      answer,
      rows: answer.sessions,
      idOf: (session) => session.id,
      cells: (session) => sessionCells(session, filters),
    }),
    !answer.sessions.length && empty("No matching run is in a session. Set `session.id` or `gen_ai.conversation.id` on your spans."),
    pager(answer, SESSIONS_AT_ONCE),
  ];
  return [toolbar("Sessions", filters, { extra: h("span.total", load.data && count(load.data.total)) }), h("div", () => table(need(load)))];
}

function sessionCells(session, filters) {
  const runs = (more) => runsLink(filters, { session: session.id, ...more });
  const narrowing = (name) => session[name] && h("a", { href: refiltered({ [name]: session[name] }), title: session[name] }, session[name]);
  const cells = {
    label: h("a.label", { href: link({ page: "sessions", id: session.id, list: queryOf(address) }), title: session.label }, session.label || session.id),
    findings: h(
      "div.chips",
      session.failed_runs > 0 && h("a.chip.error", { href: runs({ status: "error" }) }, `${count(session.failed_runs)} failed`),
      session.flagged_runs > 0 && h("a.chip.warning", { href: runs({ finding: "any" }) }, `${count(session.flagged_runs)} with findings`),
    ),
    session: h("code", { title: session.id }, session.id),
    user: narrowing("user"),
    service: narrowing("service"),
    runs: runCount(session.runs, runs()),
    cost: session.cost,
    last: when(session.last),
  };
  return Object.entries(cells).map(([name, cell]) => h(`td.of-${name}`, cell));
}

function sessionPage(id) {
  current.up = link({ ...parseAddress(address.list ?? ""), page: "sessions" });
  const list = queryOf({ page: "runs", session: id, sort: "start", order: "asc" });
  const body = () => {
    const { runs, cost } = api("session", { id });
    const about = facts(h("a", { href: `#${list}` }, plural(runs.length, "run")), cost !== "-" && cost, runs[0].user && `user ${runs[0].user}`, runs[0].service, when(runs[0].start));
    return [h("p", about), paged(runs, EXCHANGES_AT_ONCE, (run) => sessionExchange(run, link({ run: run.trace_id, list })))];
  };
  return h("div.session", { key: id }, h("header.tools", h("div.tool-row", h("h1", h("a.crumb", { href: current.up }, "Sessions"), h("code", id)))), h("div", body));
}

function sessionExchange(run, href) {
  const said = (text, missing) => (text ? content(text) : h("p.absent", run.is_dropped ? "Content not kept" : missing));
  const tool = ([name, calls]) => h("span.chip.tool-call", name, calls > 1 && ` ×${calls}`);
  const scores = Object.entries(run.scores).map(([name, value]) => h("span.chip.score", name, h("b", value)));
  return h(
    "article.exchange.prose",
    { key: run.trace_id },
    h("div.asked", said(run.question, "No question recorded")),
    run.tools.length > 0 && h("div.chips", run.tools.slice(0, 12).map(tool)),
    h("div.answered", said(run.answer, run.status === "open" ? "No answer yet" : "No answer recorded")),
    h("footer", statusChip(run), findingChips(run, Infinity, () => href), scores, facts(when(run.start), run.took, run.cost !== "-" && run.cost), h("a.more", { href }, "Open run →")),
  );
}
