// A run's blame, and its diff with another run.

const DIFF_MARKS = { same: "=", changed: "~", removed: "−", added: "+" };
const CANDIDATES = 6;

function blameView(run) {
  const blame = partOf(run, "blame/0");
  const call = ({ node, kind, title }, text = title) => h(`a.suspect.${kind}`, { href: nodeLink(run, node) }, h("span.mark.dot"), h("bdi", text));
  const suspect = (each, rank) =>
    h("li", { class: !rank && blame.has_evidence && "likeliest" }, call(each), each.reasons.map((reason) => h("p", { dir: "auto" }, reason)));
  const origin = (each) => h("div.entry", h("dt", h("bdi", each.term)), h("dd", call(each, each.source)));
  return [
    blame.remarks.map((remark) => h("p.remark", remark)),
    blame.suspects.length > 0 && section("Suspects, the likeliest first", h("ol.suspects", blame.suspects.map(suspect))),
    blame.origins.length > 0 && section(blame.origins_title, h("dl", blame.origins.map(origin))),
  ];
}

function diffView(run) {
  if (!address.other) return diffPicker(run);
  return [h("a.more", { href: linkHere({ other: "" }) }, "← Choose another run"), h("div", () => diffOf(run))];
}

function diffOf(run) {
  const diff = api(`runs/${encodeURIComponent(address.other)}/diff/${run.trace_id}`);
  const side = (each, status) =>
    h(`a.diff-side.${status}`, { href: link({ run: each.trace_id }) }, h("b", DIFF_MARKS[status]), h("bdi", each.label || each.id), facts(each.version, when(each.start)));
  const piece = ([text, status]) => h({ same: "span", removed: "del", added: "ins" }[status], unshortened(text));
  const row = (each) =>
    typeof each === "number"
      ? h("p.remark", `${plural(each, "more call")}, the same`)
      : h(
          `div.diff-row.${each.status}`,
          each.diverges && h("span.divergence", "First divergence"),
          h("div.line", h("b", { title: each.status }, DIFF_MARKS[each.status]), h("a", { href: each.status === "removed" ? link({ run: diff.a.trace_id, span: each.span }) : linkHere({ view: "span", span: each.span }) }, h("bdi", each.title)), h("span.figure", each.usage)),
          each.changes.map(({ field, pieces }) => h("div.change.code", h("span.role", field), h("div.text", { dir: "auto" }, pieces.map(piece)))),
          each.chunks.map(([text, status]) => h(`p.change.${status}`, text)),
        );
  return [
    h("div.diff-sides", side(diff.a, "removed"), side(diff.b, "added")),
    h("p.verdict", h("b", diff.verdict), facts(diff.totals)),
    paged(diff.rows, 100, row),
    diff.more && h("p.remark", "`capybara diff` shows the rest."),
  ];
}

function diffPicker(run) {
  const candidates = (title, query) =>
    h("div", () => {
      const others = api("runs", { ...query, limit: CANDIDATES + 1, total: "no" }).runs.filter((each) => each.trace_id !== run.trace_id);
      const row = (each) => runLine(each, linkHere({ other: each.trace_id }));
      return others.length > 0 && section(title, others.slice(0, CANDIDATES).map(row));
    });
  const form = (state) => {
    const onsubmit = (event) => (event.preventDefault(), go(linkHere({ other: state.other.trim() })));
    const id = field(state, "other", { placeholder: "Another run's id", "aria-label": "Another run's id", required: true });
    return h("form.inline", { onsubmit }, id, h("button.button", "Diff"));
  };
  return [
    section("Diff with", h("div", form), run.replay_of && h("a.more", { href: linkHere({ other: run.replay_of }) }, "The run that this one replays")),
    run.label && candidates("Runs with the same question", { q: run.label.slice(0, 120), service: run.service }),
    candidates("Earlier runs of this service", { service: run.service, until: run.start }),
  ];
}
