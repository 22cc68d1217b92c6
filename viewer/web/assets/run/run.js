// A run's page: its heading, the tree, and one view beside it.

// A view takes the run and the selection, and returns what to show.
const VIEWS = {
  overview: { title: "Overview", key: "o", show: runOverview },
  span: { title: "Span", key: "s", show: spanView },
  conversation: { title: "Conversation", key: "m", show: conversation },
  cost: { title: "Cost", key: "w", show: costView },
  context: { title: "Context", key: "c", show: contextView },
  blame: { title: "Blame", key: "b", show: blameView },
  ...(!embedded && { diff: { title: "Diff", key: "d", show: diffView } }),
};

function runPage(state, element) {
  const run = runOutline(address.run);
  if (address.run === "latest" && !embedded) {
    // Which run is the latest changes, so the address is made to name this one.
    loads.delete("runs/latest");
    queueMicrotask(() => replaceAddress(linkHere({ run: run.trace_id })));
    throw PENDING;
  }
  const selection = selectionIn(run, matchesIn(run, element));
  const { position, matches, view } = selection;
  const select = (to, as = view === "conversation" ? view : "span") => to >= 0 && replaceAddress(linkHere({ view: as, span: run.nodes[to].id }));
  const tree = spanTree(run, selection, select, state, element);
  const queue = reviewQueue(run);
  const step = (by) => () => select(tree.neighbour(by));
  const inTree = (action) => () => (document.activeElement.matches(".tree") ? action() : "ignored");
  Object.assign(current, { title: run.label || run.id, nextMatch: (by) => select(tree.neighbour(by, true), "span") });
  Object.assign(current.keys, {
    ...Object.fromEntries(Object.entries(VIEWS).map(([name, { key }]) => [key, () => replaceAddress(linkHere({ view: name }))])),
    j: step(1),
    k: step(-1),
    ArrowDown: inTree(step(1)),
    ArrowUp: inTree(step(-1)),
    Home: inTree(step(-Infinity)),
    End: inTree(step(Infinity)),
    Enter: () => (document.activeElement.matches("a, button, summary") ? "ignored" : tree.toggle()),
    x: tree.togglePlumbing,
    n: () => select(nextFinding(run, position, 1)),
    N: () => select(nextFinding(run, position, -1)),
  });
  const found = searchPattern && (!matches ? "…" : matches.size ? `${count(matches.size)} of ${count(run.nodes.length)}` : "No match");
  const search = searchBox("Search this run", (q) => replaceAddress(linkHere({ q })));
  const tab = ([name, { title, key }]) => ({ title, href: linkHere({ view: name }), hint: `${title} (${key})`, current: name === view });
  return [
    h("header.run-head", runHeading(run), !embedded && reviewBar(run, queue)),
    h("div.left", h("div.finder", search, h("span.matches", { role: "status" }, found)), tree.view),
    h("div.right", tabs(Object.entries(VIEWS).map(tab)), pane(run, selection)),
  ];
}

// With no span in the address, the first match is selected, or else the worst finding.
function selectionIn(run, matches) {
  const { span, view } = address;
  const firstMatch = matches?.size ? run.nodes.findIndex((node) => matches.has(node.id)) : null;
  const chosen = span ? run.nodes.findIndex((node) => node.id === span || node.own_id === span) : firstMatch;
  return {
    matches,
    isChosen: chosen !== null,
    position: chosen ?? bySeverity(run.finding_details)[0]?.node ?? 0,
    view: Object.hasOwn(VIEWS, view) ? view : chosen === null ? "overview" : "span",
  };
}

function pane(run, selection) {
  const { view, position } = selection;
  const key = `${view} ${view === "span" ? run.nodes[position]?.id : ""} ${view === "diff" ? address.other : ""}`;
  const after = (body) => {
    cached(body, "top", [], () => body.querySelector(".turn[aria-current=true]") || (body.parentNode.scrollTop = 0));
    const match = view === "span" && searchPattern && body.querySelector("mark:not(.unsupported)");
    if (match) cached(body, "match", [address.q], () => document.activeElement.matches("input") && isNarrow() || match.scrollIntoView({ block: "center" }));
  };
  return h("div.pane", { tabindex: 0 }, () => h("div", { key, after }, VIEWS[view].show(run, selection)));
}

const isNarrow = () => matchMedia("(max-width: 860px)").matches;

function nextFinding(run, position, by) {
  const at = [...new Set(run.finding_details.map((finding) => finding.node ?? -1))].filter((node) => node >= 0).sort((a, b) => a - b);
  const from = position - (address.span ? 0 : by);
  return by > 0 ? (at.find((node) => node > from) ?? at[0]) : (at.findLast((node) => node < from) ?? at.at(-1));
}

function runHeading(run) {
  const linked = (text, to) => (embedded ? text : h("a", { href: link(to) }, text));
  const runsOf = (filters) => ({ page: "runs", ...filters });
  const service = `${run.service} ${run.version}`.trim();
  const origin = [when(run.start), run.took, service && linked(service, runsOf({ service: run.service, version: run.version })), run.model];
  const rest = run.facts.filter((line) => !line.startsWith("scores: ")).flatMap((line) => line.split(" · "));
  const sizesAt = rest.findIndex((fact) => /^[\d,]+ spans?$/.test(fact));
  const [labels, sizes] = sizesAt < 0 ? [rest, []] : [rest.slice(0, sizesAt), rest.slice(sizesAt)];
  return [
    h("div.line", statusChip(run), h("h1", { title: run.label }, h("bdi", run.label || run.id)), h("code", { title: run.id }, run.id), !embedded && copyLink({ run: run.trace_id })),
    facts(
      origin,
      run.user && linked(`user ${run.user}`, runsOf({ user: run.user })),
      labels.map((fact) => (run.session && fact.startsWith("session ") ? linked(fact, { page: "sessions", id: run.session }) : fact)),
    ),
    facts(sizes),
  ];
}
