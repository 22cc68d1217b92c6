// The cost and context charts: a stacked bar for each model call.

const BARS_AT_ONCE = 200;
const PROFILED_FROM = 16;
const PROFILE_COLUMNS = 120;

function costView(run) {
  const chart = partOf(run, "cost/0");
  if (!chart.bars.length) return empty("No call in this run reported its usage.");
  const caption = chart.priced ? "Each billed call, most expensive first." : "No call has a price, so the bars show tokens.";
  const shares = chart.legend.map((_, i) => `${Math.round(100 * sum(chart.bars.map((bar) => bar.parts[i])))}%`);
  return barChart(run, chart, `Cost: ${run.cost}`, caption, shares);
}

function contextView(run) {
  const [chart, topics] = ["context/0", "explain/0"].map((name) => askPart(run, name)).map(need);
  const explained = explanation(topics);
  if (explained && chart.bars.length < 2) return explained;
  if (!chart.bars.length) return empty("No model call in this run recorded its input.");
  const caption = "What filled each turn's window. Totals are as reported; their division is estimated.";
  const summary = chart.bars.length >= PROFILED_FROM && profile(run, chart.bars);
  return [barChart(run, chart, `Context: ${plural(chart.bars.length, "turn")}`, caption, [], summary), explained];
}

const longestOf = (bars) => bars.reduce((most, bar) => (sum(bar.parts) > sum(most.parts) ? bar : most));

// A compact chart of a long run. A column that covers several turns shows one that dropped history, or the largest.
function profile(run, bars) {
  const [tallest, size] = [sum(longestOf(bars).parts), Math.ceil(bars.length / PROFILE_COLUMNS)];
  const columns = Array.from({ length: Math.ceil(bars.length / size) }, (_, n) => {
    const group = bars.slice(n * size, (n + 1) * size);
    const bar = group.find((each) => each.warning) ?? longestOf(group);
    const segments = bar.parts.map((part, i) => h(`i.series-${i}`, { "--for": part / tallest }));
    const about = { href: nodeLink(run, bar.node), title: `Turn ${bar.turn}: ${bar.value}`, tabindex: -1 };
    return h(bar.warning ? "a.warning" : "a", about, segments);
  });
  const drops = bars.filter((bar) => bar.warning);
  const drop = (bar) => h("a.drop", { href: nodeLink(run, bar.node) }, `Turn ${bar.turn} ${bar.warning}`);
  return [h("div.profile", columns), drops.length > 0 && h("div.drops", paged(drops, 5, drop))];
}

function barChart(run, { legend, bars }, title, caption, totals, summary) {
  const longest = sum(longestOf(bars).parts) || 1;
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
  return h("div.chart", h("h2", title), h("p", caption), h("ul.legend", key), summary, paged(bars, BARS_AT_ONCE, row));
}
