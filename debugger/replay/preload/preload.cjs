/**
 * Node runs this as a replayed program starts.
 * It sends model calls whose base URL is set in code to the replay, and lets the SDK serve the tools of frameworks.
 */
const { dirname, resolve } = require('node:path');
const { isMainThread } = require('node:worker_threads');

const REPLAY = process.env.CAPYBARA_REPLAY_URL;
const NAMES_MODEL_IN_PATH =
  /:(streamG|g)enerateContent$|:(embedContent|batchEmbedContents)$|\/chat\/completions$|\/deployments\/[^/]+\/embeddings$/;
const NAMES_MODEL_IN_BODY = /\/(responses|messages|embeddings)$/;

function isModelCall(url, options) {
  if (url.href.startsWith(REPLAY) || options?.method?.toUpperCase() !== 'POST') return false;
  const namesModel = typeof options.body === 'string' && options.body.includes('"model"');
  return NAMES_MODEL_IN_PATH.test(url.pathname) || (namesModel && NAMES_MODEL_IN_BODY.test(url.pathname));
}

function rerouteFetch() {
  const send = globalThis.fetch;
  globalThis.fetch = function fetch(input, options) {
    const url = URL.canParse?.(input) ? new URL(input) : undefined;
    if (!url || !isModelCall(url, options)) return send(input, options);
    const headers = new Headers(options.headers);
    headers.set('x-capybara-url', url.href);
    return send(`${REPLAY}/rerouted${url.pathname}${url.search}`, { ...options, headers, dispatcher: undefined });
  };
}

function serveTools() {
  try {
    const paths = [dirname(resolve(process.argv[1] ?? 'script')), process.cwd()];
    require(require.resolve('capybara-sdk/frameworks', { paths }));
  } catch {
    // With no SDK no tool is announced, so the replay refuses to run it.
  }
}

if (REPLAY && globalThis.fetch) rerouteFetch();
if (REPLAY && isMainThread) serveTools();
