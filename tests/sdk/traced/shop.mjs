// Each tool keeps to its declared schema, then breaks it. Half is set up through `require`, half through `import`.
import { createRequire } from 'node:module';
import { init, trace } from 'capybara-sdk';
import { z } from 'zod';
import * as mini from 'zod/mini';
import { z as z3 } from 'zod/v3';

const { schema } = createRequire(import.meta.url)('capybara-sdk');
const shapes = {
  zod4: z.object({ price: z.number(), at: z.date(), currency: z.string().default('EUR') }),
  zod3: z3.object({ price: z3.number(), at: z3.date() }),
  mini: mini.object({ price: mini.number() }),
  plain: { required: ['price'] },
};
init({ serviceName: 'shop' });
for (const [name, shape] of Object.entries(shapes)) schema(name, shape);

schema('offers', shapes.mini);
const offers = trace(function* offers() {
  yield { price: 1 };
});

const agent = trace(
  async (result) => {
    for (const tool in shapes) await trace(async (sku) => result, { tool })('A-1');
    [...offers()];
  },
  { kind: 'agent', name: 'agent' },
);
await agent({ price: 1, at: new Date() });
await agent({ cost: 1, at: new Date() });
process.exit(0);
