/** Serves recorded tool outputs while `capybara replay` runs the program. */
import { writeSync } from 'node:fs';
import { SyncHttpClient, type HttpResponse } from './sync_http.js';
import { suppressErrors } from './guard.js';

export type ReplayDecision =
  | { action: 'run' }
  | { action: 'return'; output: string; promise?: boolean; text?: boolean }
  | { action: 'raise'; type: string; message: string; promise?: boolean }
  | { action: 'stop'; message: string };

const TIMEOUT_MS = 30_000;
const BUILTIN_ERRORS = [Error, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];

/** The tools that `trace` wraps. */
export const TRACED = new Set<string>();

const announced = new Set<string>();
let http: SyncHttpClient | undefined;

export function replaying(): boolean {
  return Boolean(process.env.CAPYBARA_REPLAY_URL);
}

function post(path: string, body: string): HttpResponse | undefined {
  const url = process.env.CAPYBARA_REPLAY_URL!.replace(/\/+$/, '') + path;
  const options = { headers: { 'content-type': 'application/json' }, timeout: TIMEOUT_MS };
  let answer: HttpResponse | undefined;
  http ??= new SyncHttpClient();
  http.send({ url, body, options, retries: 0 }, (given) => (answer = given));
  while (!answer && http.waitForResponse(TIMEOUT_MS));
  return answer;
}

export function sendHello(): void {
  if (replaying()) post('/hello', '{}');
}

/** Tells a replay that this tool will not run without asking, so that it need not refuse it. */
export function announce(tool: string): void {
  if (!process.env.CAPYBARA_REPLAY_ANNOUNCE || announced.has(tool)) return;
  announced.add(tool);
  suppressErrors(() => post('/hello', JSON.stringify({ tools: [tool] })));
}

/** Asks the replay server about a tool call. An unclear response means stop, so no real tool runs by accident. */
export function ask(tool: string, argumentsJson: string, callId?: string): ReplayDecision {
  const extra = callId === undefined ? '' : `,"call_id":${JSON.stringify(callId)}`;
  const body = `{"tool":${JSON.stringify(tool)},"arguments":${argumentsJson}${extra}}`;
  const answer = suppressErrors(() => post('/tool', body));
  const decision = answer?.status === 200 ? suppressErrors(() => JSON.parse(answer.text)) : undefined;
  const action = decision?.action;
  if (['run', 'raise', 'stop'].includes(action) || (action === 'return' && typeof decision.output === 'string')) {
    return decision;
  }
  return { action: 'stop', message: `capybara: the replay gave no answer for ${tool}, so it was not run` };
}

export function stop(message: string): never {
  suppressErrors(() => writeSync(2, `${String(message).replace(/(?![\n\t])\p{Cc}/gu, '\ufffd')}\n`));
  process.exit(2);
}

export function recordedValue(output: string, isText: boolean): unknown {
  if (isText) return output;
  try {
    return JSON.parse(output);
  } catch {
    return output;
  }
}

export function recordedError(type: string, message: string): Error {
  const builtin = BUILTIN_ERRORS.find((each) => each.name === type);
  if (builtin) return new builtin(message);
  const made = { [type]: class extends Error {} }[type];
  made.prototype.name = type;
  return new made(message);
}
