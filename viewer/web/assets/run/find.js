// Search within a run: names, ids, failures, and each message where it is new.

// The ids of the nodes that match the search in force. While a newer revision is searched, the last result stands.
function matchesIn(run, element) {
  if (!searchPattern) return null;
  const [q, pattern] = [address.q, searchPattern];
  const load = ask(`${run.revision}/matches/${q}`, () => matchingNodes(run, pattern, () => q === address.q), false);
  const last = cached(element, "matches", [q], () => ({}));
  if (load.data) last.ids = cached(element, "ids", [load.data], () => new Set(load.data));
  return last.ids ?? null;
}

async function matchingNodes(run, pattern, isWanted) {
  const found = [];
  run.words ??= [];
  for (let page = 0; page * run.nodes_per_page < run.nodes.length; page++) {
    if (!isWanted()) throw new LoadError("The search has changed.", 409);
    run.words[page] ??= await Promise.all([fetchPart(run, `notes/${page}`), fetchPart(run, `words/${page}`)]);
    const [notes, words] = run.words[page];
    words.forEach((references, offset) => {
      const { name, id, own_id } = run.nodes[page * run.nodes_per_page + offset];
      const said = references.map(messageOf).map(({ role, text }) => role !== "media" && text);
      if ([name, own_id, ...notes[offset], ...said].some((text) => hasMatch(text, pattern)) || id.match(pattern)?.[0] === id) found.push(id);
    });
    if (page % 8 === 7) await new Promise((resume) => setTimeout(resume));
  }
  return found;
}
