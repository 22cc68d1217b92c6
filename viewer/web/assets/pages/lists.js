// What the lists of runs, problems and sessions share: rows that hold still, keys to move through them, and paging.

const LISTS_KEPT = 8;

const shownRows = new Map(); // by the state of each list, for Back

// While a list is in use, its rows keep their places and are updated where they are, and new ones wait.
// Returns each row with whether it has left the list.
function steadyRows(state, isInUse, fresh, idOf, hasMore) {
  const before = isInUse && !state.isReleased && shownRows.get(state)?.length ? shownRows.get(state) : fresh;
  const freshById = new Map(fresh.map((row) => [idOf(row), row]));
  const shown = before.map((row) => freshById.get(idOf(row)) ?? row);
  keepRecent(shownRows, state, shown, LISTS_KEPT);
  state.keep({ isReleased: false });
  // A row past the last that is still on this page may only have moved to the next.
  const lastKept = shown.findLastIndex((row) => freshById.has(idOf(row)));
  const rows = shown.map((row, i) => [row, !freshById.has(idOf(row)) && (i < lastKept || !hasMore)]);
  const held = new Set(shown.map(idOf));
  const waiting = fresh.filter((row) => !held.has(idOf(row))).length;
  const isChanged = waiting > 0 || rows.some(([row, isGone], i) => isGone || (i < fresh.length && idOf(row) !== idOf(fresh[i])));
  return { rows, waiting, isChanged };
}

// A table of rows that each lead somewhere by their `a.label`. `key` names the query that the rows answer.
function listTable({ name, noun, key, head, answer, rows: fresh, idOf, cells, onShown }) {
  const step = (by) => () => {
    const links = [...document.querySelectorAll(".list a.label")];
    const at = links.indexOf(document.activeElement.closest("tr")?.querySelector("a.label"));
    links[at < 0 ? Math.max(links.findIndex((each) => each.getBoundingClientRect().top > 80), 0) : at + by]?.focus();
  };
  Object.assign(current.keys, { j: step(1), k: step(-1), ArrowDown: step(1), ArrowUp: step(-1) });
  current.nextMatch = step(1);
  const onclick = (event) => event.target.closest("a[href], button") || `${getSelection()}` || event.currentTarget.querySelector("a.label")?.click();
  const body = (state, element) => {
    const isInUse = returningTo || byId("main").scrollTop > 0 || element.matches(":hover, :focus-within");
    const { rows, waiting, isChanged } = steadyRows(state, isInUse, fresh, idOf, answer.more);
    const release = () => ((byId("main").scrollTop = 0), state.set({ isReleased: true }));
    current.keys["."] = release;
    onShown?.(rows.filter(([, isGone]) => !isGone).map(([row]) => idOf(row)));
    const row = ([each, isGone]) =>
      h("tr", { key: idOf(each), onclick, class: isGone && "gone" }, isGone ? h("td", { colspan: head.length }, "No longer in this list") : cells(each));
    const label = waiting ? `↑ ${plural(waiting, `new ${noun}`)}` : "Update the list";
    return [
      h("div.arrivals", isChanged && h("button", { onclick: release, title: "Show the list as it is now (.)" }, label)),
      rows.length > 0 && h(`table.list.${name}`, h("thead", h("tr", head)), h("tbody", rows.map(row))),
    ];
  };
  return h("div", { key, onpointerleave: redraw }, body);
}

function pager(answer, size) {
  const offset = Number(address.offset ?? 0);
  const to = (start, label) => h("a.button", { href: linkHere({ page: pageName(), offset: Math.max(start, 0) }) }, label);
  return (offset > 0 || answer.more) && h("nav.pager", offset > 0 && to(offset - size, "← Previous"), answer.more && to(offset + size, "Next →"));
}

// The worst types of finding in a run, in their severity's colour. `hrefOf` says where each leads.
function findingChips(run, most = Infinity, hrefOf = () => null) {
  const types = run.findings.toSorted((a, b) => SEVERITIES.indexOf(run.severities[a]) - SEVERITIES.indexOf(run.severities[b]));
  const chip = (type) => h(hrefOf(type) ? "a.chip" : "span.chip", { key: type, class: run.severities[type], href: hrefOf(type), title: `${type}: ${run.severities[type]}` }, type);
  return h("div.chips", types.slice(0, most).map(chip), types.length > most && h("span.chip.rest", { title: types.slice(most).join(", ") }, `+${types.length - most}`));
}

// A number of runs, which names its unit where the table's heading is hidden.
const runCount = (runs, href) => h("a", { href }, count(runs), h("span.unit", runs === 1 ? " run" : " runs"));

// One run in a short list.
const runLine = (run, href) =>
  h("a.run-line", { key: run.trace_id, href }, statusChip(run), h("bdi.words", run.label || run.id), findingChips(run, 1), facts(run.version, when(run.start), run.cost));
