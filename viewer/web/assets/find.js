// Search within a run: names, ids, failures, and each message where it is new.

// Gives the positions that match so far after each page of nodes, so that a long run fills in as it is read.
async function* matchingNodes(run, pattern) {
  const found = new Set();
  run.words ??= [];
  for (let page = 0; page * run.nodes_per_page < run.nodes.length; page++) {
    run.words[page] ??= await Promise.all([run.part(`notes/${page}`), run.part(`words/${page}`)]);
    const [notes, words] = run.words[page];
    words.forEach((references, offset) => {
      const position = page * run.nodes_per_page + offset;
      const { name, id, own_id } = run.nodes[position];
      const said = references.map(messageOf).map(({ role, text }) => role !== "media" && text);
      if ([name, own_id, ...notes[offset], ...said].some((text) => text && text.search(pattern) >= 0)) found.add(position);
      else if (id.match(pattern)?.[0] === id) found.add(position);
    });
    yield found;
    if (page % 8 === 7) await new Promise((resume) => setTimeout(resume));
  }
}
