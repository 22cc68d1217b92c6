// Loads data: what an exported page embeds, or else the server's answers.
// Drawing asks for what it needs. Whatever the last drawing asked for is kept fresh, and tried again if it failed.

const embedded = JSON.parse(byId("data").textContent);
const FOLLOW_MS = 2000;
const LONGEST_WAIT_MS = 30_000;
const TIMEOUT_MS = 120_000;
const UNUSED_KEPT = 24;
const BASE = location.origin + location.pathname.replace(/\/?$/, "/"); // a proxy may serve the page under any path
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

class LoadError extends Error {
  constructor(message, status = 0) {
    super(`${message[0].toUpperCase()}${message.slice(1)}${/[.?]$/.test(message) ? "" : "."}`);
    this.status = status;
    this.isPassing = !status || status >= 500; // says nothing about the data
  }
}

async function fetchApi(path, query = {}, options = {}) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`${BASE}api/${path}?${queryOf(query)}`, { signal, referrerPolicy: "same-origin", ...options }).catch(() => null);
  const body = await response?.json().catch(() => undefined);
  if (response?.ok && body !== undefined) return body;
  if (!response) throw new LoadError("The server does not answer.");
  throw new LoadError(body?.error || `The server answered ${response.status}, with no data.`, response.ok ? 0 : response.status);
}

const loads = new Map(); // by key, the least recently used first
let inUse = new Set();

// Returns the load with this key, which has `data` or `error` once it has ended. `get` is given the earlier data.
function ask(key, get, follows = true) {
  const load = loads.get(key) ?? { get, follows, due: 0 };
  keepRecent(loads, key, load, Infinity);
  inUse.add(load);
  if (!hasEnded(load) || !load.wasInUse) refresh(load);
  return load;
}

const hasEnded = (load) => load.data !== undefined || load.error;
const isLoading = () => [...inUse].some((load) => !hasEnded(load));

// The data of a load, for a function that draws an element's children.
function need(load) {
  if (load.data === undefined) throw !load.error || load.error.status === 409 ? PENDING : load.error;
  return load.data;
}

const askApi = (path, query = {}) => ask(`${path}?${queryOf(query)}`, () => fetchApi(path, { ...query, zone: ZONE }));
const api = (path, query) => need(askApi(path, query));
const viewer = () => (embedded ? {} : askApi("viewer").data ?? {});

async function refresh(load) {
  if (load.isRunning || load.due > performance.now()) return;
  const [began, before] = [performance.now(), { ...load }];
  Object.assign(load, { isRunning: true, isOutdated: false });
  try {
    const data = await load.get(load.data);
    const isSame = data === load.data || (load.data !== undefined && JSON.stringify(data) === JSON.stringify(load.data));
    Object.assign(load, { data: isSame ? load.data : data, error: null });
  } catch (error) {
    Object.assign(load, { data: error.isPassing ? load.data : undefined, error });
  }
  // The slower an answer is, the less often it is asked for.
  const wait = load.error ? FOLLOW_MS : Math.min(Math.max(FOLLOW_MS, 10 * (performance.now() - began)), LONGEST_WAIT_MS);
  const isFinal = !load.follows && !load.error;
  Object.assign(load, { isRunning: false, due: isFinal ? Infinity : load.isOutdated ? 0 : performance.now() + wait });
  if (load.error?.status === 409) outdateAll();
  if (load.data !== before.data || load.error?.message !== before.error?.message) redraw();
}

const refreshInUse = () => document.hidden || inUse.forEach(refresh);

function outdateAll() {
  for (const load of loads.values()) if (load.follows) Object.assign(load, { due: 0, isOutdated: true });
  refreshInUse();
}

// Calls a function that draws the whole page, and then forgets most of the data that it did not ask for.
function trackingLoads(drawAll) {
  inUse = new Set();
  drawAll();
  for (const [key, load] of loads) {
    load.wasInUse = inUse.has(load);
    if (!load.wasInUse && loads.size > inUse.size + UNUSED_KEPT) loads.delete(key);
  }
}

async function write(path, body = {}) {
  const answer = await fetchApi(path, {}, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
  outdateAll();
  return answer;
}

// A run's outline. It is fetched again only when its revision has changed.
function runOutline(id) {
  if (embedded) return embedded.run;
  const path = `runs/${encodeURIComponent(id)}`;
  return need(ask(path, async (run) => (run && (await fetchApi(`${path}/revision`)) === run.revision ? run : fetchApi(path))));
}

// A part belongs to one revision of its run, so the positions in it are those of that outline.
const fetchPart = async (run, name) => (embedded ? embedded.parts[name] : fetchApi(`runs/${run.trace_id}/${name}`, { revision: run.revision }));
const askPart = (run, name) => (embedded ? { data: embedded.parts[name] } : ask(`${run.revision}/${name}`, () => fetchPart(run, name), false));
const partOf = (run, name) => need(askPart(run, name));
const messageOf = (reference) => (typeof reference === "number" ? embedded.messages[reference] : reference);
