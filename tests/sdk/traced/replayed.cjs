// Prints what each tool gives during a replay.
const { init, trace } = require('capybara-sdk');

init();
const real = (sku) => console.log('ran', sku);
trace(async () => {
  const text = trace(real, { tool: 'text', text: true })('A');
  const parsed = await trace(async () => real(), { tool: 'parsed' })().then((value) => value);
  const items = [...trace(function* items() { real(); })()];
  for await (const item of trace(async function* stream() { real(); })()) items.push(item);
  console.log(JSON.stringify([text, parsed, items]));
  for (const tool of ['builtin', 'other']) {
    try {
      trace(real, { tool })();
    } catch (error) {
      console.log(`${error}`, error instanceof TypeError);
    }
  }
  trace(real, { tool: 'live' })('live');
  trace(real, { tool: 'unrecorded' })();
}, { kind: 'agent' })();
