import { types } from 'node:util';
import { context } from '@opentelemetry/api';
import { Call, type TracedFunction } from './call.js';
import { suppressErrors, warn } from './guard.js';
import { announce, TRACED } from './replay.js';
import { schemaOf } from './schema.js';
import { callSite, parameters } from './source.js';

export interface TraceOptions {
  /** The tool's name. The default is the function's. */
  tool?: string;
  /** The span's name. */
  name?: string;
  /** `tool` by default. Any other word is recorded as the operation's name. */
  kind?: 'tool' | 'agent' | 'llm' | 'retrieval' | (string & {});
  /** The function returns text, so a replay must not parse its recorded output as JSON. */
  text?: boolean;
}

type AnyFunction = (this: any, ...args: any[]) => any;
type Step = IteratorResult<unknown>;

const OPERATIONS = new Map([
  ['tool', 'execute_tool'],
  ['agent', 'invoke_agent'],
  ['llm', 'chat'],
]);

/** A function that does what `fn` does, and records each call: its arguments, and its result or failure. */
export function trace<F extends AnyFunction>(fn: F, options: TraceOptions = {}): F {
  if (typeof fn !== 'function') {
    warn('trace() takes the function first, then its options');
    return fn;
  }
  const target = describe(fn, options);
  if (target.tool !== undefined) {
    TRACED.add(target.tool);
    announce(target.tool);
  }
  const isAsync = types.isAsyncFunction(fn);
  const isGenerator = types.isGeneratorFunction(fn);
  if (isGenerator) target.attributes['capybara.generator'] = true;
  // A proxy keeps the function's name, length, properties and behaviour under `new`.
  return new Proxy(fn, {
    apply(_, self, args) {
      const real = () => Reflect.apply(fn, self, args);
      return isGenerator ? traceGenerator(real(), target, args, isAsync) : traceCall(real, new Call(target, args), isAsync);
    },
  });
}

function describe(fn: AnyFunction, { tool, name, kind = 'tool', text }: TraceOptions): TracedFunction {
  tool ??= kind === 'tool' ? fn.name || name || 'anonymous' : undefined;
  return {
    tool,
    spanName: name ?? (tool === undefined ? fn.name || kind : `execute_tool ${tool}`),
    parameters: parameters(fn),
    returnsText: () => text ?? JSON.parse(schemaOf(tool) ?? '{}')?.type === 'string',
    attributes: {
      'gen_ai.operation.name': OPERATIONS.get(kind) ?? kind,
      ...(tool !== undefined && { 'gen_ai.tool.name': tool }),
      ...(fn.name && { 'code.function.name': fn.name }),
      ...suppressErrors(() => callSite(trace)),
    },
  };
}

function traceCall(real: () => unknown, call: Call, isAsync: boolean): unknown {
  const served = () => {
    const recorded = call.recorded();
    return recorded ? recorded.value : real();
  };
  const result = call.within(isAsync ? async () => served() : served);
  const isThenable = suppressErrors(() => typeof Object(result).then === 'function');
  if (isThenable && !isAsync) call.promised();
  if (isOrdinaryPromise(result)) return observePromise(result, call, (value) => call.returned(value));
  // Calling `then` on a query builder or a library's lazy promise would start its work.
  if (isThenable) call.unknown();
  else call.returned(result);
  return result;
}

function isOrdinaryPromise(value: unknown): value is Promise<unknown> {
  return types.isPromise(value) && value.constructor.name === 'Promise';
}

/** A new promise, so that a rejection nobody handles is still reported. It keeps extras such as `cancel`. */
function observePromise<T>(promise: Promise<T>, call: Call, note: (value: T) => void): Promise<T> {
  const watched = promise.then(
    (value) => {
      note(value);
      return value;
    },
    (error) => {
      call.fail(error);
      throw error;
    },
  );
  return Object.assign(watched, Object.fromEntries(Object.entries(promise)));
}

/** The generator itself, with each of its steps run inside a span that begins at the first. */
function traceGenerator(generator: any, target: TracedFunction, args: unknown[], isAsync: boolean): unknown {
  const parent = context.active();
  let call: Call | undefined;
  let source: any = generator;
  const prototype = Object.getPrototypeOf(generator);

  for (const method of ['next', 'throw', 'return']) {
    const value = (sent: unknown) => {
      if (!call && method !== 'next') return prototype[method].call(generator, sent);
      if (!call) {
        call = new Call({ ...target, returnsText: () => false }, args, parent);
        source = recordedSteps(call, isAsync) ?? generator;
      }
      const current = call;
      const note = (step: Step) => (step.done ? current.exhausted() : current.yielded(step.value));
      const step = current.within(() => Object.getPrototypeOf(source)[method].call(source, sent));
      if (isAsync) return observePromise(step, current, note);
      note(step);
      return step;
    };
    Object.defineProperty(generator, method, { value, configurable: true, writable: true });
  }
  return generator;
}

/** A generator of what a replay recorded, items or a failure. Undefined where the real one is to run. */
function recordedSteps(call: Call, isAsync: boolean): Generator | AsyncGenerator | undefined {
  let items: () => unknown[];
  try {
    const recorded = call.recorded();
    if (!recorded) return undefined;
    items = () => (Array.isArray(recorded.value) ? recorded.value : [recorded.value]);
  } catch (error) {
    items = () => {
      throw error;
    };
  }
  function* each() {
    for (const item of items()) yield item;
  }
  async function* eachAsync() {
    yield* each();
  }
  return isAsync ? eachAsync() : each();
}
