// The cost and context charts: a stacked bar for each model call.

const BARS_AT_ONCE = 200;
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

async function costView(run) {
  const chart = await run.part("cost/0");
  if (!chart.bars.length) return empty("No call in this run reported its usage.");
  const caption = chart.priced ? "Each billed call, dearest first." : "No call has a price, so the bars show tokens.";
  const shares = chart.legend.map((_, i) => `${Math.round(100 * sum(chart.bars.map((bar) => bar.parts[i])))}%`);
  return barChart(run, chart, `Cost: ${run.cost}`, caption, shares);
}

async function contextView(run) {
  const chart = await run.part("context/0");
  if (!chart.bars.length) return empty("No model call in this run says what it was sent.");
  const drops = chart.bars.filter((bar) => bar.warning).length;
  const caption = "What filled each turn's window. Totals are as reported; their division is estimated.";
  return barChart(run, chart, `Context: ${plural(chart.bars.length, "turn")}${drops ? `, ${plural(drops, "drop")}` : ""}`, caption, []);
}

function barChart(run, { legend, bars }, title, caption, totals) {
  const longest = bars.reduce((most, bar) => Math.max(most, sum(bar.parts)), 0) || 1;
  const key = legend.map((name, i) => bars.some((bar) => bar.parts[i]) && h("li", h(`i.series-${i}`), name, h("b", totals[i])));
  const row = (bar) => {
    const segment = (size, i) =>
      size > 0 && h(`i.series-${i}`, { "--for": size / longest, title: `${legend[i]}: ${Math.round((100 * size) / sum(bar.parts))}%` });
    return h(
      "a.bar-row",
      { href: nodeLink(run, bar.node) },
      bar.warning && h("span.drop", bar.warning),
      h("span.figure", `${bar.turn}`),
      h("bdi.bar-label", bar.label),
      h("span.stack", bar.parts.map(segment)),
      h("span.figure.value", bar.value),
      h("span.figure", bar.aside),
    );
  };
  return h("div.chart", h("h2", title), h("p", caption), h("ul.legend", key), paged(bars, BARS_AT_ONCE, row));
}
