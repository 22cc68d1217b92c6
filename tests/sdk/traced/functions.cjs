// Every kind of function, asserting that each behaves as it would untraced.
const assert = require('node:assert/strict');
const otel = require('@opentelemetry/api');
const { init, trace } = require('capybara-sdk');

assert.equal(init(), init());
const lookup = trace(function lookup(sku, /* a, b */ options = { a: ')', b: [1, 2] }, ...more) {
  return { sku, shop: this.shop };
});
assert.deepEqual({ shop: 'S', lookup }.lookup('A', { fast: true }, 3), { sku: 'A', shop: 'S' });
assert.deepEqual([lookup.name, lookup.length], ['lookup', 1]);
trace(({ city }) => city, { tool: 'weather' })({ city: 'Bern' }, { messages: [] });

trace((question) => 'Yes.', { kind: 'agent', name: 'agent' })('Is it?');

const generator = trace(function* steps() {
  const sent = yield 1;
  trace(function inner() {})();
  try {
    yield sent;
  } catch {
    yield 'caught';
  }
  return 'done';
})();
assert.deepEqual(
  [generator.next().value, otel.trace.getActiveSpan(), generator.next(2).value, generator.throw(0).value, generator.next().value],
  [1, undefined, 2, 'caught', 'done'],
);

const cycle = [];
cycle.push(cycle);
const numbers = [1, 2].values();
const odd = [numbers, cycle, 10n, new Map([[1, new Set([2])]]), { get bad() { throw 1; } }, Buffer.alloc(3)];
assert.equal(trace((value) => value, { tool: 'odd' })(odd), odd);
assert.deepEqual([...numbers], [1, 2]);
trace(() => ({ rows: Array(1e6).fill('x'.repeat(1000)), after: 1 }), { tool: 'huge' })();
const query = { then: () => assert.fail('started') };
assert.equal(trace(() => query, { tool: 'lazy' })(), query);

(async () => {
  const problem = new RangeError('too far');
  await assert.rejects(trace(() => Promise.reject(problem), { tool: 'failing' })(), (error) => error === problem);
  const unhandled = new Promise((resolve) => process.once('unhandledRejection', resolve));
  trace(async function forgotten() { throw problem; })();
  assert.equal(await unhandled, problem);
  let closed = false;
  const stream = trace(async function* stream() {
    try {
      yield* [1, 2, 3];
    } finally {
      closed = true;
    }
  });
  for await (const item of stream()) if (item === 2) break;
  assert.ok(closed);
  console.log('finished');
})();
