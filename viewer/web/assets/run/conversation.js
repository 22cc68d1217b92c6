// A run's model calls as one conversation. It starts at the page of turns that has the selected span.

function conversation(run, { position, isChosen }) {
  if (!run.turns) return empty("This run has no model calls.");
  const selected = isChosen && position >= 0 ? run.nodes[position].turn : -1;
  const pageOf = (turn) => Math.floor(Math.max(turn, 0) / run.turns_per_page);
  const [own, final] = [pageOf(selected), pageOf(run.turns - 1)];
  return h("div.conversation", (state, element) => {
    if (state.first === undefined || (selected >= 0 && (own < state.first || own > state.last))) state.keep({ first: own, last: own, final });
    // A reader who has the last page is given the next when it comes.
    if (state.last >= state.final && final > state.final) state.keep({ last: state.last + 1 });
    state.keep({ final });
    const [first, last] = [Math.min(state.first, final), Math.min(state.last, final)];
    const reveal = (turn) => cached(element, "revealed", [address.span], () => turn.scrollIntoView({ block: "start" }));
    const turns = (page) => () =>
      partOf(run, `turns/${page}`).map((turn, offset) => {
        const number = page * run.turns_per_page + offset;
        return turnSection(run, turn, number, number === selected ? reveal : null);
      });
    const more = (changes, label) => h("button.more", { key: Object.keys(changes)[0], onclick: () => state.set(changes) }, label);
    return [
      first > 0 && more({ first: first - 1 }, `Show earlier (${plural(first * run.turns_per_page, "turn")})`),
      Array.from({ length: last - first + 1 }, (_, n) => h("div", { key: first + n }, turns(first + n))),
      last < final && more({ last: last + 1 }, `Show more (${plural(run.turns - (last + 1) * run.turns_per_page, "turn")} left)`),
    ];
  });
}

function turnSection(run, turn, number, reveal) {
  const title = h("a", { href: nodeLink(run, turn.node) }, `Turn ${number + 1}`);
  const own = run.finding_details.filter((finding) => finding.node === turn.node && !finding.muted);
  const cards = paged(own, FINDINGS_AT_ONCE, (finding) => findingCard(run, finding, []));
  const about = { key: run.nodes[turn.node].id, "aria-current": Boolean(reveal), after: reveal };
  return h("section.turn", about, h("h2", title, facts(turn.facts)), exchange(run, turn.node, turn), cards);
}
