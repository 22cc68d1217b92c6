// Loads data (embedded in an exported page, or else from the server), and keeps view state in the URL hash.

const embedded = JSON.parse(byId("data").textContent);
const FOLLOW_MS = 2000;

async function fetchApi(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const response = await fetch(`api/${path}?${new URLSearchParams(given)}`).catch(() => {
    throw new Error("The server does not answer.");
  });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

// A run's outline, with `part(name)` for the rest.
async function loadRun(id) {
  if (embedded) return { ...embedded.run, part: async (name) => embedded.parts[name] };
  const run = await fetchApi(`runs/${encodeURIComponent(id)}`);
  return { ...run, part: (name) => fetchApi(`runs/${run.trace_id}/${name}`, { revision: run.revision }) };
}

const messageOf = (reference) => (typeof reference === "number" ? embedded.messages[reference] : reference);

async function loadRuns(query) {
  if (!embedded) return fetchApi("runs", query);
  const pattern = phrase(query.q);
  const wanted = (run) => !pattern || [run.label, run.id, run.service, run.model, ...run.findings].join(" ").match(pattern);
  const runs = embedded.runs.filter(wanted);
  const end = query.offset + query.limit;
  return { runs: runs.slice(query.offset, end), total: runs.length, more: end < runs.length };
}

// Calls `check` periodically, for as long as `element` is on the page.
function poll(element, check) {
  const again = async () => {
    if (!element.isConnected) return;
    const began = performance.now();
    try {
      if (!document.hidden) await check();
      fill(byId("status"));
    } catch (error) {
      fill(byId("status"), error.message);
    }
    setTimeout(again, Math.max(FOLLOW_MS, 5 * (performance.now() - began)));
  };
  if (!embedded) setTimeout(again, FOLLOW_MS);
}

// The address holds all that is needed to come back to a view: #run=…&view=…&span=…&q=…
const hashParams = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const link = (to) => `#${new URLSearchParams(Object.entries(to).filter(([, value]) => value))}`;
const linkHere = (changes) => link({ ...hashParams(), ...changes });

// Changes the address with no entry in the history.
function replaceHash(changes) {
  history.replaceState(null, "", linkHere(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}
