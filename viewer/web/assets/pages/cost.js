// The cost page: the total and its parts, a chart over time, and a table by one key.

const COST_KEYS = { model: "Model", day: "Day", project: "Project", user: "User", agent: "Agent", service: "Service", version: "Version", session: "Session", run: "Run" };
const COST_PARTS = ["Input", "Cache reads", "Cache writes", "Output"];

function costPage() {
  const [filters, by] = [filtersOf(address, recentPeriod()), address.by ?? "model"];
  const keys = Object.entries({ ...COST_KEYS, [by]: Object.hasOwn(COST_KEYS, by) ? COST_KEYS[by] : by });
  return [
    toolbar("Cost", filters),
    h("div.stacked", () => costSummary(api("cost", filters), filters)),
    tabs(keys.map(([name, title]) => ({ title, href: refiltered({ by: name }), current: name === by }))),
    h("div.scrolls", () => costTable(api("cost-table", { ...filters, by }), filters, by)),
  ];
}

function costSummary(answer, filters) {
  const { total, legend } = answer;
  if (!total.calls) return empty("No model call matches in this period.");
  const href = runsLink(filters, { sort: "cost" });
  // Calls are counted when they were made, so a bar leads to the runs that were active then.
  const describe = ({ spend, from, until }) => ({
    href: runsLink(filters, { since: from, until, sort: "cost" }),
    lines: spend ? [spend.cost, ...legend.map((name, i) => spend.parts[i] > 0 && `${name} ${spend.part_costs[i]}`)] : ["No calls"],
    parts: spend?.parts ?? [],
  });
  const key = h("ul.legend", legend.map((name, i) => total.parts[i] > 0 && h("li", h(`i.series-${i}`), name, h("b", total.part_costs[i]))));
  const unpriced = total.unpriced_calls > 0 && `${count(total.unpriced_calls)} of ${plural(total.calls, "call")} unpriced`;
  return [
    h(
      "div.tiles",
      tile("Total", total.cost, unpriced || `${plural(total.calls, "call")}, ${total.tokens} tokens`, href),
      tile("Cache reads", total.part_costs[1], total.cached_share && `${total.cached_share} of input tokens`, href),
      tile("Cache writes", total.part_costs[2], `${total.written_tokens} tokens`, href),
      tile("Subagents", total.subagents, total.subagent_share && `${total.subagent_share} of the total`, href),
    ),
    h("div.tall", card(`By ${answer.period}`, key, timeChart(answer, filters, describe))),
  ];
}

function costTable({ rows, more }, filters, by) {
  const peak = Math.max(...rows.map((row) => row.usd)) || 1;
  const hrefOf = ({ name, trace_id, since, until }) => {
    if (trace_id) return link({ run: trace_id, view: "cost" });
    const own = since ? { since, until } : name && by !== "model" && Object.hasOwn(FILTERS, by) ? { [by]: name } : { where: `${by}=${name}` };
    return runsLink(filters, { ...own, sort: "cost" });
  };
  const cells = (row) => [
    h("td.of-label", h("a.label", { href: hrefOf(row), title: row.label || row.name, class: !row.name && "absent" }, row.label || row.name || `No ${by}`)),
    h("td.of-bar", h("span.stack", row.parts.map((part, i) => part > 0 && h(`i.series-${i}`, { "--for": part / peak })))),
    h("td.of-total", { title: row.unpriced_calls ? `${plural(row.unpriced_calls, "call")} unpriced` : null }, row.cost),
    [...row.part_costs.slice(0, COST_PARTS.length), row.subagents, count(row.runs), row.per_run].map((text) => h("td", text)),
  ];
  const head = [h("th.of-label", by), h("th.of-bar"), ["Cost", ...COST_PARTS, "Subagents", "Runs", "A run"].map((title) => h("th", title))].flat();
  const table = listTable({ name: "costs", noun: "row", key: queryOf(address), head, answer: { more }, rows, idOf: (row) => row.trace_id ?? row.name, cells });
  return [table, more && h("p.remark", `These are the first ${rows.length}. \`capybara cost\` lists them all.`)];
}
