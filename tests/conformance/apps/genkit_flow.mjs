import { openAICompatible } from '@genkit-ai/compat-oai';
import { genkit, z } from 'genkit';
import { INSTRUCTIONS, PROVIDER, QUESTION, TOOLS } from './shop.mjs';

const ai = genkit({ plugins: [openAICompatible({ name: 'openai', apiKey: 'mock', baseURL: `${PROVIDER}/v1` })] });
// A tool that throws would end the flow.
const tools = Object.entries(TOOLS).map(([name, { field, run }]) =>
  ai.defineTool({ name, description: name, inputSchema: z.object({ [field]: z.string() }) }, (input) => run(input).catch(String)),
);

async function ask(job) {
  const options = { model: `openai/${job.model}`, system: INSTRUCTIONS, tools, onChunk: job.stream ? () => {} : undefined };
  await ai.defineFlow(job.name, async (prompt) => (await ai.generate({ ...options, prompt })).text)(QUESTION);
}

const flush = () => provider.forceFlush();
