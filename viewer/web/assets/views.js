// The views in a run's right-hand pane: its overview, one span, or the conversation.

const EXHIBITS_AT_ONCE = 4;
const FINDINGS_AT_ONCE = 10;
const SEVERITIES = ["error", "warning", "note"];

const nodeLink = (run, position) => linkHere({ view: "span", span: run.nodes[position].id });
const section = (title, ...body) => h("section", h("h2", title), body);

function bySeverity(findings) {
  const rank = (finding) => SEVERITIES.indexOf(finding.severity) + (finding.muted ? SEVERITIES.length : 0);
  return findings.toSorted((a, b) => rank(a) - rank(b));
}

function overview(run) {
  const findings = bySeverity(run.finding_details);
  const said = (title, part) =>
    part && section(title, h("div.said.prose", part.text === null ? h("p.absent", "Content not kept") : content(part.text)));
  const cards = paged(findings, FINDINGS_AT_ONCE, (finding) => findingCard(run, finding));
  return [
    findings.length > 0 && section(findings.length > 1 ? plural(findings.length, "finding") : "Finding", cards),
    said("Question", run.question),
    said("Answer", run.answer),
    !run.answer && empty(run.status === "open" ? "No answer yet." : "The run recorded no final answer."),
    !findings.length && section("Findings", h("p.absent", "None")),
  ];
}

function findingCard(run, finding, exhibits = finding.exhibits) {
  const { node } = finding;
  // The span at fault is always among the first few, however much evidence there is.
  const first = exhibits.slice(0, EXHIBITS_AT_ONCE);
  if (exhibits.includes(node) && !first.includes(node)) first.splice(-1, 1, node);
  const ordered = [...new Set([...first, ...exhibits])];
  const head = h("header", h("span.chip", finding.type), facts(finding.severity, finding.muted && "muted"), h("code", finding.fingerprint));
  return h(
    `article.finding.${finding.severity}`,
    head,
    h("p.summary", { dir: "auto" }, finding.summary),
    h("div.exhibits", paged(ordered, EXHIBITS_AT_ONCE, (position) => exhibit(run, position, position === node))),
  );
}

// Renders one span as evidence: only the outputs of a model call, but inputs too for other spans.
function exhibit(run, position, atFault) {
  const node = run.nodes[position];
  const body = run.part(`node/${position}`).then((part) => {
    const spoke = node.kind === "llm" && part.outputs.length > 0;
    const shown = exchange(run, position, { ...part, earlier: 0, inputs: spoke ? [] : part.inputs });
    return [node.kind === "llm" && facts(part.facts), hasContent(part) ? shown : h("p.absent", "No messages recorded")];
  });
  const title = h("a", { href: nodeLink(run, position) }, h("span.mark.dot"), h("bdi", node.name));
  return h(`div.exhibit.${node.kind}`, h("h3", title, h("span.aside", atFault ? "flagged" : "evidence")), awaited(body));
}

const hasContent = (part) => part.inputs.length + part.outputs.length + part.earlier > 0 || part.failure;

async function spanView(run, position) {
  if (position < 0) return empty("This run has no such span.");
  const [node, part] = [run.nodes[position], await run.part(`node/${position}`)];
  const address = () => new URL(link({ run: hashParams().run, span: node.id }), location.href).href;
  const own = bySeverity(run.finding_details.filter((finding) => finding.node === position));
  const table = ([title, entries], i) => {
    const entry = ([name, value]) => h("div.entry", h("dt", name), h("dd.code", content(value, 400)));
    const rows = () => h("dl", paged(entries, 100, entry));
    const open = (i === 0 && !hasContent(part)) || title === "Event: exception";
    return h("div.table", fold([title, h("span.aside", count(entries.length))], rows, open));
  };
  return [
    h(`header.span-head.${node.kind}`, h("h2", h("span.mark.dot"), h("bdi", node.name)), copyButton(address, "Copy link")),
    h("p.span-facts", facts(node.kind, part.facts)),
    paged(own, FINDINGS_AT_ONCE, (finding) => findingCard(run, finding, finding.exhibits.filter((each) => each !== position))),
    exchange(run, position, part),
    h("div.tables", paged(part.tables, 30, table)),
  ];
}

async function conversation(run, _, page = 0) {
  if (!run.turns) return empty("This run has no model calls.");
  const turns = (await run.part(`turns/${page}`)).map((turn, offset) => {
    const title = h("a", { href: nodeLink(run, turn.node) }, `Turn ${page * run.turns_per_page + offset + 1}`);
    const own = run.finding_details.filter((finding) => finding.node === turn.node && !finding.muted);
    const cards = paged(own, FINDINGS_AT_ONCE, (finding) => findingCard(run, finding, []));
    return h("section.turn", h("h2", title, facts(turn.facts)), exchange(run, turn.node, turn), cards);
  });
  const left = run.turns - (page + 1) * run.turns_per_page;
  const onclick = () => more.replaceWith(awaited(conversation(run, _, page + 1)));
  const more = h("button.more", { onclick }, `Show more (${plural(left, "turn")} left)`);
  return [turns, left > 0 && more];
}
