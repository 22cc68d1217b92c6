// A run's page: its heading, the tree, and one view beside it.

// A view takes the run and the selected node's position, and gives (or promises) what to show.
const VIEWS = {
  overview: { title: "Overview", key: "o", show: overview },
  span: { title: "Span", key: "s", show: spanView },
  conversation: { title: "Conversation", key: "m", show: conversation },
  cost: { title: "Cost", key: "w", show: costView },
  context: { title: "Context", key: "c", show: contextView },
};

function runPage(id) {
  const heading = h("header.run-head");
  const matchCount = h("span.matches", { role: "status" });
  const search = searchBox("Search this run", hashParams().q, (q) => replaceHash({ q }));
  const treeHolder = h("div.tree-holder");
  const tabs = h("nav.tabs");
  const pane = h("div.pane", { tabindex: 0 });
  const left = h("div.left", h("div.finder", search, matchCount), treeHolder);
  const element = h("div.run", heading, left, h("div.right", tabs, pane));
  const folded = new Set();
  let run, tree, searched, shown, searches = 0;

  const select = (position) => position >= 0 && replaceHash({ view: "span", span: run.nodes[position].id });
  const currentView = ({ view, span }) => (Object.hasOwn(VIEWS, view) ? view : span ? "span" : "overview");

  function selection() {
    const { span } = hashParams();
    if (span) return run.nodes.findIndex((node) => node.id === span || node.own_id === span);
    return bySeverity(run.finding_details)[0]?.node ?? 0;
  }

  async function load() {
    const scrolled = tree?.element.scrollTop;
    run = await loadRun(id);
    document.title = `${visible(run.label)} · capybara`;
    fill(heading, runHeading(run));
    const hadFocus = treeHolder.contains(document.activeElement);
    tree = spanTree(run, folded, select);
    fill(treeHolder, tree.element);
    if (hadFocus) tree.element.focus();
    tree.element.scrollTop = scrolled ?? 0;
    searched = null;
    update(scrolled === undefined);
  }

  // A reload leaves alone a span or conversation that is being read.
  function update(moved = true) {
    if (!run) return;
    const [view, position, { q }] = [currentView(hashParams()), selection(), hashParams()];
    if (document.activeElement !== search) search.value = q ?? "";
    if (q !== searched) find((searched = q), moved).catch((error) => fill(matchCount, error.message));
    tree.select(position, moved);
    const tab = ([name, { title, key }]) =>
      h("a", { href: linkHere({ view: name }), title: `${title} (${key})`, "aria-current": name === view }, title);
    fill(tabs, Object.entries(VIEWS).map(tab));
    const wanted = JSON.stringify([view, view === "span" && run.nodes[position]?.id, q]);
    const isBeingRead = pane.scrollTop > 0 || pane.contains(document.activeElement);
    if (wanted !== shown || !(moved || isBeingRead)) show(view, position, wanted);
  }

  async function show(view, position, wanted) {
    const isNew = wanted !== shown;
    shown = wanted;
    pane.setAttribute("aria-busy", true);
    const body = await Promise.resolve(VIEWS[view].show(run, position)).catch((error) => h("p.failure", error.message));
    if (wanted !== shown) return;
    fill(pane, body).removeAttribute("aria-busy");
    if (isNew) pane.scrollTop = 0;
  }

  async function find(text, isChange) {
    const [pattern, mine] = [phrase(text), ++searches];
    let size = 0;
    for await (const found of pattern ? matchingNodes(run, pattern) : [null]) {
      if (mine !== searches) return;
      tree.showOnly(found);
      size = found?.size;
      fill(matchCount, found && `${count(size)}…`);
    }
    if (mine !== searches) return;
    fill(matchCount, pattern && (size ? `${count(size)} of ${count(run.nodes.length)}` : "No match"));
    tree.select(selection(), isChange);
  }

  function stepFinding(by) {
    const at = [...new Set(run.finding_details.map((finding) => finding.node ?? -1))].filter((node) => node >= 0).sort((a, b) => a - b);
    const from = selection() - (hashParams().span ? 0 : by);
    select(by > 0 ? (at.find((node) => node > from) ?? at[0]) : (at.findLast((node) => node < from) ?? at.at(-1)));
  }

  const step = (by) => () => tree && select(tree.neighbour(by));
  const inTree = (action) => () => (document.activeElement === tree?.element ? action() : "ignored");
  load().catch((error) => fill(element, h("p.failure", error.message)));
  poll(element, async () => run && (await fetchApi(`runs/${run.trace_id}/revision`)) !== run.revision && load());
  return {
    element,
    update,
    nextMatch: (by) => tree && select(tree.neighbour(by, true)),
    keys: {
      ...Object.fromEntries(Object.entries(VIEWS).map(([view, { key }]) => [key, () => replaceHash({ view })])),
      j: step(1),
      k: step(-1),
      ArrowDown: inTree(step(1)),
      ArrowUp: inTree(step(-1)),
      Home: inTree(step(-Infinity)),
      End: inTree(step(Infinity)),
      Enter: () => (document.activeElement.matches("a, button, summary") ? "ignored" : tree?.toggle()),
      x: () => tree?.togglePlumbing(),
      n: () => run && stepFinding(1),
      N: () => run && stepFinding(-1),
    },
  };
}

function runHeading(run) {
  const status = run.status !== "ok" && h(`span.chip.${run.status}`, run.status === "error" ? "failed" : "open");
  const origin = [when(run.start), run.took, `${run.service} ${run.version}`.trim(), run.model];
  return [
    h("div.line", status, h("h1", { title: run.label }, h("bdi", run.label || run.id)), h("code", { title: run.id }, run.id)),
    facts(origin, run.facts.flatMap((line) => line.split(" · "))),
  ];
}
