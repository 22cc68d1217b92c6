// A chart over time: a column for each period, which leads to its runs, and a line for each deploy.

const PERIOD_FORMATS = {
  hour: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
  day: { month: "short", day: "numeric" },
  week: { month: "short", day: "numeric" },
  month: { month: "short", year: "numeric" },
};
const LABEL_ROOM = 0.16; // of a chart's width, for a deploy's name

function periodTitle(bar, period) {
  const date = new Date(bar.from);
  return `${period === "week" ? "Week of " : ""}${formatDate(date, { ...PERIOD_FORMATS[period], ...(!isRecent(date) && { year: "numeric" }) })}`;
}

const timesOf = (bar) => ({ since: "", from: bar.from, until: bar.until });
const deployLink = ({ a, b, service }, filters) => link({ page: "compare", a, b, service, environment: filters.environment });

// `describe(bar)` gives its `href`, the `lines` of its tip, and either `parts` to stack or `points` to join.
// The first line of the highest column labels the scale.
function timeChart({ bars, period, deploys = [] }, filters, describe) {
  const columns = bars.map((bar) => ({ bar, parts: [], points: [], ...describe(bar) }));
  const heights = columns.map(({ parts, points }) => Math.max(sum(parts), ...points.filter(Number.isFinite)));
  const [peak, floor] = [Math.max(...heights), Math.min(0, ...columns.flatMap(({ points }) => points.filter(Number.isFinite)))];
  const scaled = (value) => (value - floor) / (peak - floor || 1);
  const column = ({ bar, href, lines, parts, points }, i) =>
    h(
      "a.column",
      { key: bar.name, href, class: bar.is_before && "before", tabindex: i === bars.length - 1 ? 0 : -1, "aria-label": [periodTitle(bar, period), ...lines].filter(Boolean).join(", ") },
      parts.map((part, n) => part > 0 && h(`i.series-${n}`, { "--for": scaled(part) })),
      points.map((point, n) => Number.isFinite(point) && h(`b.point-${n}`, { "--at": scaled(point) })),
      h("span.tip", { class: i >= bars.length / 2 && "leftward" }, h("span", periodTitle(bar, period)), lines.map((line) => line && h("span", line))),
    );
  const line = (n) => {
    const known = (i) => Number.isFinite(columns[i]?.points[n]);
    const steps = columns.map(({ points }, i) => (known(i) ? `${known(i - 1) ? "L" : "M"}${i + 0.5} ${1 - scaled(points[n])}` : ""));
    return h(`path.point-${n}`, { d: steps.join("") });
  };
  const onkeydown = ({ key, target }) => ({ ArrowLeft: target.previousSibling, ArrowRight: target.nextSibling })[key]?.focus();
  const lines = h("svg", { viewBox: `0 0 ${bars.length} 1`, preserveAspectRatio: "none", "aria-hidden": true }, columns[0].points.map((_, n) => line(n)));
  const ticks = [...new Set([0, bars.length > 4 && isRecent(new Date(bars[0].from)) ? bars.length >> 1 : 0, bars.length - 1])].map((i) =>
    h("span", { "--at": i / bars.length, "--for": 1 / bars.length }, periodTitle(bars[i], period)),
  );
  return h(
    "div.time-chart",
    { class: bars.length > 40 && "dense" },
    h("div.plot", h("span.peak", peak > 0 && columns[heights.indexOf(peak)].lines[0]), lines, h("div.columns", { onkeydown }, columns.map(column)), deployMarks(bars, deploys, filters)),
    h("div.ticks", ticks),
  );
}

function deployMarks(bars, deploys, filters) {
  const barOf = ({ time }) => bars.findIndex((bar) => bar.from <= time && time < bar.until);
  // A version that several services took in one period is marked once, and so is a prompt that came with a version.
  const isWithVersion = (deploy) => deploy.a.startsWith("prompt") && deploys.some((each) => each !== deploy && each.time === deploy.time);
  const merged = Map.groupBy(deploys.filter((each) => !isWithVersion(each)), (each) => `${barOf(each)} ${each.a} ${each.b}`);
  const placed = [...merged.values()].flatMap((same) => {
    const [i, deploy] = [barOf(same[0]), { ...same[0], service: same.length > 1 ? "" : same[0].service }];
    const [time, from, until] = [deploy.time, bars[i]?.from, bars[i]?.until].map(Date.parse);
    return i < 0 ? [] : [{ deploy, at: (i + (time - from) / (until - from)) / bars.length }];
  });
  return placed.map(({ deploy, at }, n) => {
    const title = `Deploy of ${`${deploy.service} ${deploy.name}`.trim()}, ${when(deploy.time)}. Compare it with the one before`;
    const hasRoom = at > LABEL_ROOM && (placed[n + 1]?.at ?? Infinity) - at > LABEL_ROOM;
    return h("span.deploy", { "--at": at }, h("a", { href: deployLink(deploy, filters), title, "aria-label": title }, hasRoom && deploy.name));
  });
}

// A small chart of counts, with no axes.
function sparkline(counts, title) {
  const peak = Math.max(...counts, 1);
  return h("span.spark", { role: "img", title, "aria-label": title }, counts.map((each) => h("i", { "--for": each / peak, class: !each && "none" })));
}
