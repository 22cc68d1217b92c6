import { trace } from '@opentelemetry/api';
import { INSTRUCTIONS, QUESTION, TOOLS } from './shop.mjs';

const tools = Object.entries(TOOLS).map(([name, { field }]) => ({
  type: 'function',
  function: { name, parameters: { type: 'object', properties: { [field]: { type: 'string' } } } },
}));

async function converse(job) {
  const messages = [
    { role: 'system', content: INSTRUCTIONS },
    { role: 'user', content: QUESTION },
  ];
  for (;;) {
    const { message } = (await new OpenAI().chat.completions.create({ model: job.model, messages, tools })).choices[0];
    if (!message.tool_calls) return;
    messages.push(message);
    for (const { id, function: call } of message.tool_calls) {
      const content = await TOOLS[call.name].run(JSON.parse(call.arguments)).then(JSON.stringify, String);
      messages.push({ role: 'tool', tool_call_id: id, content });
    }
  }
}

const ask = (job) => trace.getTracer('shop').startActiveSpan('refund', (span) => converse(job).finally(() => span.end()));
const flush = () => provider.forceFlush();
