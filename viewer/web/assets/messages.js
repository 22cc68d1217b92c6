// Renders messages as a conversation.

const ROLE_NAMES = { call: "tool call", result: "tool result", tools: "tools on offer" };
const PROSE = new Set(["user", "assistant", "system", "thinking", "document"]);
const MESSAGES_AT_ONCE = 30;

function message(reference) {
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
  return h(`article.message.${role}.${PROSE.has(role) ? "prose" : "code"}`, head, messageBody(role, text));
}

function messageBody(role, text) {
  if (text === null) return h("p.absent", "Content not kept");
  if (!text.trim()) return h("p.absent", "Empty");
  return role === "media" ? longText(text, 160) : content(text);
}

// Blank assistant messages are hidden, unless there is nothing else to show.
function messages(references) {
  const isBlank = ({ role, text }) => role === "assistant" && text?.trim() === "";
  const said = references.filter((each) => !isBlank(messageOf(each)));
  return paged(said.length ? said : references, MESSAGES_AT_ONCE, message);
}

// Renders a node's input and output messages. History repeated from earlier turns is collapsed.
function exchange(run, position, part) {
  const earlier = () => awaited(run.part(`earlier/${position}`).then(messages));
  return [
    part.earlier > 0 && h("div.earlier", fold(plural(part.earlier, "earlier message"), earlier)),
    messages(part.inputs),
    messages(part.outputs),
    part.failure && h("p.failure", part.failure),
  ];
}
