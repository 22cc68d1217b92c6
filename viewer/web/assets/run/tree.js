// The tree of spans, with its timeline. Only visible rows are in the DOM, so a run may be any length.

const ROW_HEIGHT = 26;
const SPARE_ROWS = 12;
const DEEPEST_INDENT = 12;
const NOTES_PER_NODE = 3;

// The lines to draw: one for each node, and one for each failure or finding under it. Both sets hold node ids.
function treeLines(run, folded, matches, listsPlumbing) {
  const findings = Map.groupBy(run.finding_details.filter((each) => !each.muted), (each) => each.node);
  const lines = [];
  let hiddenBelow = Infinity;
  run.nodes.forEach((node, position) => {
    if (matches ? !matches.has(node.id) : node.depth > hiddenBelow) return;
    hiddenBelow = folded.has(node.id) ? node.depth : Infinity;
    if (node.plumbing && !matches && !listsPlumbing) return;
    const own = bySeverity(findings.get(position) ?? []);
    lines.push({ position, severity: own[0]?.severity });
    if (node.failed) lines.push({ position, failure: true });
    for (const finding of own.slice(0, NOTES_PER_NODE)) lines.push({ position, finding });
  });
  const plumbing = !matches && run.nodes.filter((node) => node.plumbing).length;
  return plumbing ? [...lines, { position: 0, plumbing }] : lines;
}

function unfoldedAbove(nodes, folded, position) {
  const left = new Set(folded);
  for (let above = position, depth = nodes[position]?.depth; depth > 0; above--) {
    if (nodes[above].depth < depth) [depth] = [nodes[above].depth, left.delete(nodes[above].id)];
  }
  return left;
}

// `state` and `holder` are those of the run's page. Returns the tree's `view`, and what its keys need.
function spanTree(run, { position: selected, matches }, onSelect, state, holder) {
  const { nodes } = run;
  const selectedId = nodes[selected]?.id;
  cached(holder, "unfolded", [selectedId], () => {
    state.keep({ folded: unfoldedAbove(nodes, state.folded, selected), listsPlumbing: state.listsPlumbing || nodes[selected]?.plumbing });
  });
  const { folded, listsPlumbing } = state;
  const lines = cached(holder, "lines", [run, folded, matches, listsPlumbing], () => treeLines(run, folded, matches, listsPlumbing));
  const depthOf = (node) => (listsPlumbing ? node.depth : (node.main_depth ?? node.depth));
  const togglePlumbing = () => state.set({ listsPlumbing: !listsPlumbing });
  const lastNotes = cached(holder, "notes", [], () => new Map()); // shown while those of a new revision load
  const hasChildren = (position) => nodes[position + 1]?.depth > nodes[position].depth;

  function notesOf(position) {
    const notes = askPart(run, `notes/${Math.floor(position / run.nodes_per_page)}`).data?.[position % run.nodes_per_page];
    if (notes) lastNotes.set(nodes[position].id, notes);
    return lastNotes.get(nodes[position].id) ?? ["", "failed"];
  }

  function sheet(_, element) {
    const first = Math.max(Math.floor(element.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const inSight = lines.slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    return h("div.sheet", { "--lines": lines.length, "--first": Math.min(first, lines.length) }, inSight.map(row));
  }

  function row({ position, severity, failure, finding, plumbing }) {
    if (plumbing) {
      const text = `${listsPlumbing ? "Fold" : "List"} ${plumbing} spans of framework plumbing (x)`;
      return h("div.row.sentence.note", { "--depth": 0, onclick: togglePlumbing }, text);
    }
    const node = nodes[position];
    const [subject, reason] = notesOf(position);
    const shared = {
      key: node.id,
      "--depth": matches ? 0 : Math.min(depthOf(node), DEEPEST_INDENT),
      "aria-selected": position === selected,
      onclick: () => onSelect(position),
    };
    if (failure || finding) {
      const title = failure ? reason : `${finding.type}: ${finding.summary}`;
      return h(`div.row.sentence.${failure ? "error" : finding.severity}`, { ...shared, title }, h("bdi", title));
    }
    const expanded = hasChildren(position) && !matches ? !folded.has(node.id) : null;
    const onclick = (event) => expanded !== null && (event.stopPropagation(), toggle(position));
    const extent = run.duration_ms || 1;
    const at = Math.min(node.at / extent, 1); // Late feedback starts after its run's end.
    return h(
      `div.row.${node.kind}`,
      { ...shared, id: `node-${position}`, role: "treeitem", "aria-level": depthOf(node) + 1, "aria-expanded": expanded },
      h(
        "span.what",
        { title: `${node.name} ${subject}` },
        h("span.twist", { onclick }),
        node.failed ? h("span.mark.error", "×") : severity ? h(`span.mark.${severity}`, "!") : h("span.mark.dot"),
        h("span.words", h("bdi.name", marked(node.name)), h("bdi.subject", marked(subject))),
      ),
      h("span.track", h(node.failed ? "i.error" : "i", { "--at": at, "--for": Math.min((node.ms ?? 0) / extent, 1 - at) })),
      h("span.figure", node.took),
    );
  }

  function toggle(position) {
    if (!(position >= 0 && hasChildren(position))) return;
    const changed = new Set(folded);
    if (!changed.delete(nodes[position].id)) changed.add(nodes[position].id);
    state.set({ folded: changed });
  }

  function reveal(element) {
    const top = lines.findIndex((line) => line.position === selected) * ROW_HEIGHT;
    const [least, most] = [top + 4 * ROW_HEIGHT - element.clientHeight, top - ROW_HEIGHT];
    const far = Math.abs(top - element.scrollTop) > element.clientHeight + 4 * ROW_HEIGHT;
    if (top >= 0) element.scrollTop = far ? top - element.clientHeight / 2 : Math.min(Math.max(element.scrollTop, least), most);
    draw(element, sheet);
  }

  // Only the reader moves the tree: a finding that arrives may change what is selected, but does not scroll.
  const after = (element) => cached(element, "revealed", [address.span, address.q, !matches], () => reveal(element));
  const about = { role: "tree", tabindex: 0, "aria-label": "Spans", "aria-activedescendant": `node-${selected}` };
  return {
    view: h("div.tree", { ...about, after, onscroll: ({ target }) => draw(target, sheet) }, sheet),
    togglePlumbing,
    toggle: () => toggle(selected),
    // The node that many rows from the selected one. With `around`, the last is followed by the first.
    neighbour(by, around = false) {
      const shown = lines.filter((line) => !line.failure && !line.finding && !line.plumbing).map((line) => line.position);
      const to = shown.indexOf(selected) + by;
      return around ? shown.at(to % shown.length) : shown[Math.min(Math.max(to, 0), shown.length - 1)];
    },
  };
}
