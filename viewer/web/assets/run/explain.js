// Renders the `explain` sections: what went into a RAG run's context window.

const ROWS_AT_ONCE = 50;

function explanation(topics) {
  const table = ([titles, numeric, rows, passages]) => {
    const cell = (text, i) => h(`span.${numeric[i] ? "number" : `of-${titles[i]}`}`, { role: "cell" }, h("bdi", text));
    const passage = (preview, whole) => h("span.of-text", { role: "cell" }, fold(h("bdi", preview), () => h("div.prose", content(whole))));
    const row = (cells, n) =>
      h("div.cells", { role: "row" }, cells.map((text, i) => (titles[i] === "text" && passages[n] ? passage(text, passages[n]) : cell(text, i))));
    const head = h("div.cells.titles", { role: "row" }, titles.map(cell));
    return h("div.figures", h("div", { role: "table" }, head, paged(rows, ROWS_AT_ONCE, row)));
  };
  const remark = ([text, warns]) => h(warns ? "p.warns" : "p", { dir: "auto" }, text);
  const topic = ({ title, remarks, table: figures, text }) =>
    section(title, paged(remarks, ROWS_AT_ONCE, remark), figures && table(figures), text && h("div.code", content(text)));
  return topics.length > 0 && h("div.explanation", topics.map(topic));
}
