/** Records one call of a traced function as a span. */
import { context, SpanStatusCode, trace, type Attributes, type Context, type Span } from '@opentelemetry/api';
import { Stopwatch } from './clock.js';
import { suppressErrors } from './guard.js';
import { tracer } from './init.js';
import { ask, recordedError, recordedValue, replaying, stop } from './replay.js';
import { byName } from './source.js';
import { BoundedSerializer } from './values.js';

/** A traced function's span name, attributes and parameter names, shared by all its calls. */
export interface TracedFunction {
  spanName: string;
  tool?: string;
  attributes: Attributes;
  parameters?: string[];
  returnsText(): boolean;
}

export class Call {
  private readonly span?: Span;
  private readonly context: Context;
  private readonly watch: Stopwatch;
  private readonly serializer = new BoundedSerializer();
  private readonly items: unknown[] = [];
  private readonly asked?: string;

  constructor(
    private readonly target: TracedFunction,
    args: unknown[],
    parent = context.active(),
  ) {
    this.watch = new Stopwatch(target.tool !== undefined);
    const options = { attributes: target.attributes, startTime: this.watch.start };
    this.span = suppressErrors(() => tracer().startSpan(target.spanName, options, parent));
    this.context = this.span ? trace.setSpan(parent, this.span) : parent;
    const served = target.tool !== undefined && replaying();
    if (!served && !this.span?.isRecording()) return;
    const serializer = new BoundedSerializer();
    const isQuestion = target.tool === undefined && args.length === 1 && typeof args[0] === 'string';
    const text = suppressErrors(() => serializer.text(isQuestion ? args[0] : byName(args, target.parameters))) ?? '{}';
    this.record(target.tool === undefined ? 'input.value' : 'gen_ai.tool.call.arguments', text, serializer);
    if (served) this.asked = text;
  }

  /** Runs `work` with this call's span as the active one. What it throws ends the span. */
  within<T>(work: () => T): T {
    try {
      return context.with(this.context, work);
    } catch (error) {
      this.fail(error);
      throw error;
    }
  }

  /** During a replay, returns the recorded value; undefined means run the function. Throws a recorded failure. */
  recorded(): { value: unknown } | undefined {
    if (this.asked === undefined) return undefined;
    const decision = ask(this.target.tool!, this.asked);
    if (decision.action === 'run') return undefined;
    if (decision.action === 'return') {
      const value = recordedValue(decision.output, decision.text || this.target.returnsText());
      return { value: decision.promise ? Promise.resolve(value) : value };
    }
    if (decision.action === 'raise') {
      const error = recordedError(decision.type, decision.message);
      if (decision.promise) return { value: Promise.reject(error) };
      throw error;
    }
    this.fail(recordedError('ReplayStopped', decision.message));
    return stop(decision.message);
  }

  /** Records that a non-`async` function returned a promise, so that a replay returns one too. */
  promised(): void {
    suppressErrors(() => this.span?.setAttribute('capybara.promise', true));
  }

  yielded(item: unknown): void {
    if (this.span?.isRecording()) this.serializer.append(this.items, item);
  }

  exhausted(): void {
    this.end(() => JSON.stringify(this.items));
  }

  returned(value: unknown): void {
    // Flag text, or a replay would parse a string that happens to hold JSON.
    if (typeof value === 'string' && this.target.tool) suppressErrors(() => this.span?.setAttribute('capybara.text', true));
    this.end(() => this.serializer.text(value));
  }

  /** Ends the span without a result, for a lazy value that reading would execute. */
  unknown(): void {
    this.end();
  }

  fail(error: unknown): void {
    suppressErrors(() => {
      if (!this.span?.isRecording()) return;
      const thrown = Object(error);
      const message = new BoundedSerializer().text(thrown.message ?? error);
      const name = (thrown.name === 'Error' ? thrown.constructor?.name : thrown.name) || 'Error';
      this.span.setAttribute('error.type', name).setStatus({ code: SpanStatusCode.ERROR, message });
      this.span.recordException({ name, message, stack: thrown.stack }, this.watch.now);
    });
    this.end();
  }

  private end(output?: () => string): void {
    if (!this.span?.isRecording()) return;
    const key = this.target.tool === undefined ? 'output.value' : 'gen_ai.tool.call.result';
    if (output) suppressErrors(() => this.record(key, output(), this.serializer));
    suppressErrors(() => this.span?.end(this.watch.now));
  }

  private record(key: string, text: string, serializer: BoundedSerializer): void {
    this.span?.setAttribute(key, text);
    if (serializer.truncated) this.span?.setAttribute('capybara.truncated', true);
  }
}
