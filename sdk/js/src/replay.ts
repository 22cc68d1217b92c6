/** Serves recorded tool outputs while `capybara replay` runs the program. */
import { writeSync } from 'node:fs';
import { Courier, type Answer } from './courier.js';
import { quietly } from './guard.js';

export type Verdict =
  | { action: 'run' }
  | { action: 'return'; output: string; promise?: boolean; text?: boolean }
  | { action: 'raise'; type: string; message: string; promise?: boolean }
  | { action: 'stop'; message: string };

const TIMEOUT_MS = 30_000;
const BUILTIN_ERRORS = [Error, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];

let courier: Courier | undefined;

export function replaying(): boolean {
  return Boolean(process.env.CAPYBARA_REPLAY_URL);
}

function post(path: string, body: string): Answer | undefined {
  const url = process.env.CAPYBARA_REPLAY_URL!.replace(/\/+$/, '') + path;
  const options = { headers: { 'content-type': 'application/json' }, timeout: TIMEOUT_MS };
  let answer: Answer | undefined;
  courier ??= new Courier();
  courier.send({ url, body, options, retries: 0 }, (given) => (answer = given));
  while (!answer && courier.waitForAnswer(TIMEOUT_MS));
  return answer;
}

export function greet(): void {
  if (replaying()) post('/hello', '{}');
}

/** Anything but a clear answer is a stop, so that a real tool never runs by accident. */
export function ask(tool: string, argumentsJson: string): Verdict {
  const answer = quietly(() => post('/tool', `{"tool":${JSON.stringify(tool)},"arguments":${argumentsJson}}`));
  const verdict = answer?.status === 200 ? quietly(() => JSON.parse(answer.text)) : undefined;
  const action = verdict?.action;
  if (['run', 'raise', 'stop'].includes(action) || (action === 'return' && typeof verdict.output === 'string')) {
    return verdict;
  }
  return { action: 'stop', message: `capybara: the replay gave no answer for ${tool}, so it was not run` };
}

export function stop(message: string): never {
  quietly(() => writeSync(2, `${String(message).replace(/(?![\n\t])\p{Cc}/gu, '\ufffd')}\n`));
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
