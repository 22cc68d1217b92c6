// Beside the program's own provider, from the package named in the first argument.
const assert = require('node:assert/strict');
const otel = require('@opentelemetry/api');
const { init, trace } = require('capybara-sdk');
const { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } = require(process.argv[2]);

const kept = new InMemorySpanExporter();
const provider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(kept)] });
otel.trace.setGlobalTracerProvider(provider);
assert.equal(init(), provider);
otel.trace.getTracer('host').startActiveSpan('request', (span) => {
  trace(function tool() {})();
  span.end();
});
provider.forceFlush().then(() => {
  assert.deepEqual(kept.getFinishedSpans().map((span) => 'capybara.entrypoint' in span.attributes), [false, false]);
});
