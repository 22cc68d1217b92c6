// The views in a run's right-hand pane: its overview, and one span.

const EXHIBITS_AT_ONCE = 4;
const FINDINGS_AT_ONCE = 10;

const nodeLink = (run, position) => linkHere({ view: "span", span: run.nodes[position]?.id });

const copyLink = (to) => copyButton(() => new URL(link(to), location.href).href, "Copy link");

function bySeverity(findings) {
  const rank = (finding) => SEVERITIES.indexOf(finding.severity) + (finding.muted ? SEVERITIES.length : 0);
  return findings.toSorted((a, b) => rank(a) - rank(b));
}

function runOverview(run) {
  const findings = bySeverity(run.finding_details);
  const said = (title, part, figures) =>
    part && section(title, h("div.said.prose", part.text === null ? h("p.absent", "Content not kept") : content(part.text, undefined, figures)));
  const cards = paged(findings, FINDINGS_AT_ONCE, (finding) => findingCard(run, finding));
  return [
    findings.length > 0 && section(findings.length > 1 ? plural(findings.length, "finding") : "Finding", cards),
    said("Question", run.question),
    said("Answer", run.answer, run.unsupported),
    !run.answer && empty(run.status === "open" ? "No answer yet." : "The run recorded no final answer."),
    !findings.length && section("Findings", h("p.absent", run.status === "open" ? "None so far" : "None")),
    run.score_details.length > 0 && section("Scores", paged(run.score_details, FINDINGS_AT_ONCE, scoreCard)),
  ];
}

function findingCard(run, finding, exhibits = finding.exhibits) {
  const { node } = finding;
  // The span at fault is always among the first few, however much evidence there is.
  const first = exhibits.slice(0, EXHIBITS_AT_ONCE);
  if (exhibits.includes(node) && !first.includes(node)) first.splice(-1, 1, node);
  const ordered = [...new Set([...first, ...exhibits])];
  const href = embedded ? null : link({ page: "problems", problem: finding.fingerprint });
  const problem = h("a", { href, title: href && "This problem in every run" }, h("code", finding.fingerprint));
  const head = h("header", h("a.chip", { href }, finding.type), facts(finding.severity, finding.muted && "muted"), problem);
  return h(
    `article.finding.${finding.severity}`,
    { key: `${finding.fingerprint} ${run.nodes[node]?.id}` },
    head,
    h("p.summary", { dir: "auto" }, finding.summary),
    h("div.exhibits", paged(ordered, EXHIBITS_AT_ONCE, (position) => exhibit(run, position, position === node))),
  );
}

// Renders one span as evidence: only the outputs of a model call, but inputs too for other spans.
function exhibit(run, position, atFault) {
  const node = run.nodes[position];
  const body = () => {
    const part = partOf(run, `node/${position}`);
    const spoke = node.kind === "llm" && part.outputs.length > 0;
    const shown = exchange(run, position, { ...part, earlier: 0, inputs: spoke ? [] : part.inputs });
    return [node.kind === "llm" && facts(part.facts), hasContent(part) ? shown : h("p.absent", "No messages recorded")];
  };
  const title = h("a", { href: nodeLink(run, position) }, h("span.mark.dot"), h("bdi", node.name));
  return h(`div.exhibit.${node.kind}`, { key: node.id }, h("h3", title, h("span.aside", atFault ? "flagged" : "evidence")), h("div.awaited", body));
}

const hasContent = (part) => part.inputs.length + part.outputs.length + part.earlier > 0 || part.failure;

function spanView(run, { position, matches }) {
  if (position < 0) return empty("This run has no such span.");
  const [node, part] = [run.nodes[position], partOf(run, `node/${position}`)];
  const own = bySeverity(run.finding_details.filter((finding) => finding.node === position));
  const table = ([title, entries], i) => {
    const entry = ([name, value]) => h("div.entry", h("dt", name), h("dd.code", content(value, 400)));
    const rows = () => h("dl", paged(entries, 100, entry));
    const open = (i === 0 && !hasContent(part)) || title === "Event: exception";
    return h("div.table", fold([title, h("span.aside", count(entries.length))], rows, open));
  };
  return [
    h(`header.span-head.${node.kind}`, h("h2", h("span.mark.dot"), h("bdi", marked(node.name))), copyLink({ run: run.trace_id, span: node.id })),
    h("p.span-facts", facts(node.kind, part.facts)),
    paged(own, FINDINGS_AT_ONCE, (finding) => findingCard(run, finding, finding.exhibits.filter((each) => each !== position))),
    exchange(run, position, part, matches?.has(node.id)),
    h("div.tables", paged(part.tables, 30, table)),
  ];
}
