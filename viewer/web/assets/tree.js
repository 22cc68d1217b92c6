// The tree of spans, with its timeline. Only visible rows are in the DOM, so a run may be any length.

const ROW_HEIGHT = 26;
const SPARE_ROWS = 12;
const DEEPEST_INDENT = 12;
const NOTES_PER_NODE = 3;

const ALL_SPANS = Symbol();

// `folded` holds node ids, and outlasts a reload of the run. It holds ALL_SPANS while framework plumbing is listed.
function spanTree(run, folded, onSelect) {
  const { nodes } = run;
  const findings = Map.groupBy(run.finding_details.filter((each) => !each.muted), (each) => each.node);
  const notePages = new Map();
  const sheet = h("div.sheet");
  const element = h("div.tree", { role: "tree", tabindex: 0, "aria-label": "Spans", onscroll: draw }, sheet);
  let [lines, selected, matches] = [[], -1, null];

  const hasChildren = (position) => nodes[position + 1]?.depth > nodes[position].depth;
  const plumbing = nodes.filter((node) => node.plumbing).length;
  const depthOf = (node) => (folded.has(ALL_SPANS) ? node.depth : (node.main_depth ?? node.depth));
  const notesOf = (position) => notePages.get(Math.floor(position / run.nodes_per_page))?.[position % run.nodes_per_page];

  // Rebuilds the list of lines: one per node, plus one for each failure or finding under it.
  function layOut() {
    lines = [];
    let hiddenBelow = Infinity;
    nodes.forEach((node, position) => {
      if (matches ? !matches.has(position) : node.depth > hiddenBelow) return;
      hiddenBelow = folded.has(node.id) ? node.depth : Infinity;
      if (node.plumbing && !matches && !folded.has(ALL_SPANS)) return;
      lines.push({ position });
      if (node.failed) lines.push({ position, failure: true });
      for (const finding of findings.get(position)?.slice(0, NOTES_PER_NODE) ?? []) lines.push({ position, finding });
    });
    if (plumbing && !matches) lines.push({ position: 0, isSwitch: true });
    sheet.style.height = `${lines.length * ROW_HEIGHT}px`;
    draw();
  }

  function draw() {
    const first = Math.max(Math.floor(element.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const inSight = lines.slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    sheet.style.paddingTop = `${first * ROW_HEIGHT}px`;
    fill(sheet, inSight.map(row));
    for (const { position } of inSight) loadNotes(Math.floor(position / run.nodes_per_page));
  }

  function loadNotes(page) {
    if (notePages.has(page)) return;
    notePages.set(page, null);
    const keep = (notes) => (notePages.set(page, notes), draw());
    run.part(`notes/${page}`).then(keep, () => notePages.delete(page));
  }

  function row({ position, failure, finding, isSwitch }) {
    if (isSwitch) {
      const text = `${folded.has(ALL_SPANS) ? "Fold" : "List"} ${plumbing} spans of framework plumbing (x)`;
      return h("div.row.sentence.note", { "--depth": 0, onclick: togglePlumbing }, text);
    }
    const node = nodes[position];
    const [subject, reason] = notesOf(position) ?? ["", "failed"];
    const shared = {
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
    const severity = findings.get(position)?.[0].severity;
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
    if (!hasChildren(position)) return;
    if (!folded.delete(nodes[position].id)) folded.add(nodes[position].id);
    layOut();
  }

  function togglePlumbing() {
    if (!folded.delete(ALL_SPANS)) folded.add(ALL_SPANS);
    layOut();
  }

  function unfoldAbove(position) {
    for (let above = position, depth = nodes[position].depth; depth > 0; above--) {
      if (nodes[above].depth < depth) [depth] = [nodes[above].depth, folded.delete(nodes[above].id)];
    }
  }

  layOut();
  return {
    element,
    toggle: () => selected >= 0 && toggle(selected),
    togglePlumbing,
    showOnly(positions) {
      matches = positions;
      layOut();
    },
    select(position, scroll) {
      selected = position;
      element.setAttribute("aria-activedescendant", `node-${position}`);
      if (position >= 0 && scroll) {
        if (nodes[position].plumbing) folded.add(ALL_SPANS);
        if (folded.size) (unfoldAbove(position), layOut());
        const top = lines.findIndex((line) => line.position === position) * ROW_HEIGHT;
        const [least, most] = [top + 4 * ROW_HEIGHT - element.clientHeight, top - ROW_HEIGHT];
        const far = Math.abs(top - element.scrollTop) > element.clientHeight + 4 * ROW_HEIGHT;
        if (top >= 0) element.scrollTop = far ? top - element.clientHeight / 2 : Math.min(Math.max(element.scrollTop, least), most);
      }
      draw();
    },
    // The node that many rows from the selected one. With `around`, the last is followed by the first.
    neighbour(by, around = false) {
      const shown = lines.filter((line) => !line.failure && !line.finding && !line.isSwitch).map((line) => line.position);
      const to = shown.indexOf(selected) + by;
      return around ? shown.at(to % shown.length) : shown[Math.min(Math.max(to, 0), shown.length - 1)];
    },
  };
}
