// Renders messages as a conversation.

const ROLE_NAMES = { call: "tool call", result: "tool result", tools: "tools on offer" };
const PROSE = new Set(["user", "assistant", "system", "thinking", "document"]);
const MESSAGES_AT_ONCE = 30;

function message(reference, figures) {
  const { role, text, name, id, failed, score } = messageOf(reference);
  const aside = role === "document" ? facts(score && `score ${+score.toFixed(3)}`, id) : null;
  const head = h(
    "header",
    h("span.role", ROLE_NAMES[role] ?? role),
    name && h("bdi.tool-name", name),
    failed && h("span.chip.error", "failed"),
    aside,
    text && copyButton(() => text),
  );
  return h(`article.message.${role}.${PROSE.has(role) ? "prose" : "code"}`, head, messageBody(role, text, role === "assistant" ? figures : []));
}

function messageBody(role, text, figures) {
  if (text === null) return h("p.absent", "Content not kept");
  if (!text.trim()) return h("p.absent", "Empty");
  return role === "media" ? longText(text, 160) : content(text, undefined, figures);
}

const messageMatches = (reference) => messageOf(reference).role !== "media" && hasMatch(messageOf(reference).text);

// Blank assistant messages are hidden, unless there is nothing else to show.
function messages(references, figures = []) {
  const isBlank = ({ role, text }) => role === "assistant" && text?.trim() === "";
  const said = references.filter((each) => !isBlank(messageOf(each)));
  const shown = said.length ? said : references;
  const firstMatch = shown.length > MESSAGES_AT_ONCE ? shown.findIndex(messageMatches) : -1;
  return paged(shown, MESSAGES_AT_ONCE, (each) => message(each, figures), firstMatch + 1);
}

// Renders a node's input and output messages. History repeated from earlier turns is collapsed,
// unless the node `isMatch` and only that history can be why.
function exchange(run, position, part, isMatch = false) {
  const earlier = () => messages(partOf(run, `earlier/${position}`));
  const opens = isMatch && ![...part.inputs, ...part.outputs].some(messageMatches);
  return [
    part.earlier > 0 && h("div.earlier", fold(plural(part.earlier, "earlier message"), earlier, opens)),
    messages(part.inputs),
    messages(part.outputs, position === run.answer?.node ? run.unsupported : []),
    part.failure && h("p.failure", marked(shortened(part.failure))),
  ];
}
