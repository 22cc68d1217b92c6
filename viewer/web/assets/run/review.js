// Going through a list's runs one by one, and scoring each.

const LONGEST_QUEUE = 1000;

let queue = { list: null, ids: [] }; // the runs of the list that was last shown, in its order

// The run's neighbours in the list named by the address. Scoring may take a run out of that list, but not of the queue.
function reviewQueue(run) {
  if (embedded || !address.list) return null;
  const list = parseAddress(address.list);
  if (queue.list !== address.list) queue = { list: address.list, ids: [] };
  const ahead = Math.ceil((queue.ids.indexOf(run.trace_id) + 10) / RUNS_AT_ONCE) * RUNS_AT_ONCE;
  const listed = askRuns(list, Math.min(ahead, LONGEST_QUEUE)).data;
  const [ids, known] = [listed?.runs.map((each) => each.trace_id) ?? [], new Set(queue.ids)];
  queue.ids.push(...ids.slice(ids.findLastIndex((id) => known.has(id)) + 1));
  const at = queue.ids.indexOf(run.trace_id);
  const linkTo = (id) => id && link({ run: id, list: address.list, q: list.q, view: ["span", "diff"].includes(address.view) ? "" : address.view });
  const [previous, next] = [linkTo(queue.ids[at - 1]), linkTo(queue.ids[at + 1])];
  Object.assign(current.keys, { J: () => next && replaceAddress(next), K: () => previous && replaceAddress(previous) });
  const offset = Number(list.offset ?? 0);
  return { previous, next, place: at >= 0 && `${count(offset + at + 1)} of ${count(offset + queue.ids.length)}${listed?.more ? "+" : ""}` };
}

function reviewBar(run, neighbours) {
  const step = (href, label, title) => h("a.quiet", { href, title, "aria-disabled": !href }, label);
  const scores = Object.entries(run.scores).map(([name, value]) => h("span.chip.score", name, h("b", value)));
  return h(
    "div.review",
    viewer().can_write && scoreForm(run, neighbours?.next),
    h("div.chips", scores),
    neighbours && h("nav.queue", step(neighbours.previous, "↑ Previous", "Previous run (K)"), neighbours.place, step(neighbours.next, "Next ↓", "Next run (J)")),
  );
}

// A digit gives the value and moves to the comment, where Enter saves the score and opens the next run.
function scoreForm(run, next) {
  return h("div.scoring", (state, element) => {
    state.name ??= stored("score") ?? "quality";
    const focus = (name) => element.querySelector(`[name=${name}]`).select();
    const give = (value) => () => (state.set({ value }), focus("comment"));
    Object.assign(current.keys, Object.fromEntries([..."0123456789"].map((digit) => [digit, give(digit)])), { e: () => focus("value") });
    const onsubmit = submitting(state, async () => {
      const [from, { name, value, comment = "" }] = [address.run, state];
      const saved = await write(`runs/${run.trace_id}/scores`, { name, value, comment });
      stored("score", name);
      state.keep({ name: null, value: "", comment: "" });
      announce(`Scored ${name} ${value}${comment.trim() && !saved.comment ? ". This store keeps no comments" : ""}`);
      if (element.contains(document.activeElement)) document.activeElement.blur();
      if (next && address.run === from) replaceAddress(next);
    });
    const choice = (value, label) => h("button.choice", { type: "button", title: `${label} (${value})`, "aria-pressed": state.value === value, onclick: give(value) }, label);
    return h(
      "form",
      { onsubmit, "aria-label": "Score this run" },
      field(state, "name", { "aria-label": "Score name", title: "The score's name", required: true }),
      h("span.choices", choice("1", "Good"), choice("0", "Bad")),
      field(state, "value", { "aria-label": "Score value", placeholder: "Value", title: "A number or a label (e)", required: true }),
      field(state, "comment", { "aria-label": "Comment", placeholder: "Comment" }),
      h("button.button", { disabled: state.busy }, next ? "Save, next" : "Save"),
      state.error && h("span.refusal", { role: "alert" }, state.error),
    );
  });
}

function scoreCard({ name, text, comment, source, author, time, span_id }) {
  const about = facts(author || source, when(time), span_id && h("a", { href: linkHere({ view: "span", span: span_id }) }, "on a span"));
  return h("article.score-card", h("div.line", h("span.chip.score", name, h("b", text)), about), comment && h("div.prose", longText(comment)));
}
