// Messages, as a conversation.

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

// A blank beside a tool call says nothing; alone, it is the news.
function messages(references) {
  const isBlank = ({ role, text }) => role === "assistant" && text?.trim() === "";
  const said = references.filter((each) => !isBlank(messageOf(each)));
  return paged(said.length ? said : references, MESSAGES_AT_ONCE, message);
}

// What one node was given and what it gave. What earlier turns have shown is folded.
function exchange(run, position, part) {
  const earlier = () => awaited(run.part(`earlier/${position}`).then(messages));
  return [
    part.earlier > 0 && h("div.earlier", fold(plural(part.earlier, "earlier message"), earlier)),
    messages(part.inputs),
    messages(part.outputs),
    part.failure && h("p.failure", part.failure),
  ];
}
