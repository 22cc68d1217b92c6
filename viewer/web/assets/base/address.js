// The address, which names all that is shown, and the reader's place at each address.

const REPEATABLE = ["where", "score", "lower"];
const PLACES_KEPT = 100;

function parseAddress(hash) {
  const given = new URLSearchParams(hash.replace(/^#/, ""));
  const names = [...new Set(given.keys())].filter((name) => given.get(name));
  return Object.fromEntries(names.map((name) => [name, REPEATABLE.includes(name) ? given.getAll(name).filter(Boolean) : given.get(name)]));
}

const queryOf = (values) =>
  `${new URLSearchParams(Object.entries(values).flatMap(([name, value]) => [value].flat().filter(Boolean).map((each) => [name, each])))}`;

let address = parseAddress(location.hash);
const link = (to) => `#${queryOf(to)}`;
const linkHere = (changes) => link({ ...address, ...changes });
const go = (href) => (location.hash = href);

// Changes the address with no entry in the history.
function replaceAddress(href) {
  history.replaceState(history.state, "", href);
  enterAddress(false);
}

const places = new Map(); // by address: what was scrolled, and what had the focus
let returningTo = null; // the place being restored, until all of its page has loaded
let expectsReturn = false; // set by a link that leads back, as Back does

const scrollers = () => [byId("main"), ...document.querySelectorAll(".pane, .tree")];

function enterAddress(isReturn) {
  const scrolled = new Map(scrollers().map((element) => [element.path, element.scrollTop]));
  if (!returningTo) keepRecent(places, link(address), { scrolled, focus: document.activeElement?.path }, PLACES_KEPT);
  const before = address;
  address = parseAddress(location.hash);
  returningTo = isReturn ? places.get(link(address)) : null;
  if (["page", "run", "offset", "problem", "id"].some((name) => before[name] !== address[name])) byId("main").scrollTop = 0;
  drawPage();
}

function restorePlace() {
  if (!returningTo) return;
  for (const element of scrollers()) element.scrollTop = returningTo.scrolled.get(element.path) ?? element.scrollTop;
  if (isLoading()) return;
  [...byId("main").querySelectorAll("a, button, [tabindex]")].find((each) => each.path === returningTo.focus)?.focus({ preventScroll: true });
  returningTo = null;
}

// A new entry in the history has no state, so one that has was reached by Back or Forward.
function onHashChange() {
  const isReturn = Boolean(history.state) || expectsReturn;
  expectsReturn = false;
  history.replaceState({ isVisited: true }, "");
  enterAddress(isReturn);
}
