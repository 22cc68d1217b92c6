/** The SDK's span exporter. OpenTelemetry's own delays exit to retry a dead collector, and misses `process.exit`. */
import type { Attributes } from '@opentelemetry/api';
import { ProtobufTraceSerializer } from '@opentelemetry/otlp-transformer';
import type { ReadableSpan, SpanProcessor } from '@opentelemetry/sdk-trace-base';
import { SyncHttpClient, NOT_HTTP } from './sync_http.js';
import type { Destination } from './destination.js';
import { suppressErrors, warn } from './guard.js';
import { ofItems, schemaOf } from './schema.js';

const DELAY_MS = 200;
const BATCH_SPANS = 512;
const BATCH_CHARACTERS = 4 << 20;
const MAX_PENDING_BYTES = 64 << 20;
const FLUSH_IDLE_MS = 2000;
const MAX_FLUSH_MS = 10_000;

// Read on loading, before the program can change directory or rewrite its arguments.
const ORIGIN: Attributes = {
  'capybara.entrypoint': JSON.stringify([process.execPath, ...process.execArgv, ...process.argv.slice(1)]),
  'capybara.cwd': suppressErrors(() => process.cwd()) ?? '',
};

/** How OpenTelemetry 1.x names two of a span's fields. */
type AnySpan = ReadableSpan & { parentSpanId?: string; instrumentationLibrary?: ReadableSpan['instrumentationScope'] };

/** A view of the span with our attributes added, which the host's other exporters therefore never see. */
function annotated(span: AnySpan): ReadableSpan {
  const own = span.attributes;
  const parent = span.parentSpanContext ?? (span.parentSpanId ? { spanId: span.parentSpanId, isRemote: false } : undefined);
  const traceloop = own['traceloop.span.kind'] === 'tool' ? own['traceloop.entity.name'] : undefined;
  let declared = schemaOf(own['gen_ai.tool.name'] ?? own['tool.name'] ?? own['ai.toolCall.name'] ?? traceloop);
  if (declared && own['capybara.generator']) declared = ofItems(declared);
  const isRoot = !parent || parent.isRemote;
  if (span.instrumentationScope && !declared && !isRoot) return span;
  return Object.create(span, {
    attributes: { value: { ...(isRoot && ORIGIN), ...(declared && { 'capybara.schema': declared }), ...own } },
    parentSpanContext: { value: parent },
    instrumentationScope: { value: span.instrumentationScope ?? span.instrumentationLibrary },
  });
}

export class Exporter implements SpanProcessor {
  private readonly http = new SyncHttpClient();
  private batch: ReadableSpan[] = [];
  private characters = 0;
  private pendingBytes = 0;
  private delivered = Promise.resolve();
  private timer?: NodeJS.Timeout;
  private warned = false;

  constructor(private readonly destination: Destination) {
    process.on('exit', () => suppressErrors(() => this.flushNow()));
  }

  onStart(): void {}

  onEnd(span: ReadableSpan): void {
    suppressErrors(() => {
      if (!(span.spanContext().traceFlags & 1)) return;
      this.batch.push(span);
      for (const value of Object.values(span.attributes)) if (typeof value === 'string') this.characters += value.length;
      if (this.batch.length >= BATCH_SPANS || this.characters >= BATCH_CHARACTERS) this.send();
      else this.timer ??= setTimeout(() => suppressErrors(() => this.send()), DELAY_MS).unref();
    });
  }

  async forceFlush(): Promise<void> {
    suppressErrors(() => this.send());
    let timer: NodeJS.Timeout | undefined;
    await Promise.race([this.delivered, new Promise((resolve) => (timer = setTimeout(resolve, FLUSH_IDLE_MS)))]);
    clearTimeout(timer);
  }

  shutdown(): Promise<void> {
    return this.forceFlush();
  }

  /** Sends the queued spans synchronously, giving up at the deadline or when the collector stops responding. */
  private flushNow(): void {
    this.send();
    const deadline = performance.now() + MAX_FLUSH_MS;
    while (this.http.pending && performance.now() < deadline && this.http.waitForResponse(FLUSH_IDLE_MS));
  }

  private send(): void {
    const spans = this.batch;
    clearTimeout(this.timer);
    [this.batch, this.characters, this.timer] = [[], 0, undefined];
    while (this.http.pollResponse());
    if (!spans.length || this.pendingBytes > MAX_PENDING_BYTES) return;
    const body = ProtobufTraceSerializer.serializeRequest(spans.map(annotated));
    if (!body) return;
    this.pendingBytes += body.length;
    this.delivered = new Promise((resolve) => {
      this.http.send({ ...this.destination, body, retries: 5 }, ({ status }) => {
        this.pendingBytes -= body.length;
        if (status === NOT_HTTP) this.warnOnce('the collector did not answer in HTTP: name its HTTP port, not its gRPC one');
        if (status >= 300) this.warnOnce(`the collector refused spans with HTTP ${status}`);
        resolve();
      });
    });
  }

  private warnOnce(message: string): void {
    if (!this.warned) warn(message);
    this.warned = true;
  }
}
