import { createAnthropic } from '@ai-sdk/anthropic';
import { createGoogleGenerativeAI } from '@ai-sdk/google';
import { openai } from '@ai-sdk/openai';
import { generateText, stepCountIs, streamText } from 'ai';
import { z } from 'zod';
import { INSTRUCTIONS, PROVIDER, QUESTION, TOOLS } from './shop.mjs';

const models = {
  chat: openai.chat,
  responses: openai.responses,
  messages: createAnthropic({ baseURL: `${PROVIDER}/v1` }),
  gemini: createGoogleGenerativeAI({ baseURL: PROVIDER, apiKey: 'mock' }),
};
const tools = Object.fromEntries(
  Object.entries(TOOLS).map(([name, { field, run }]) => [name, { inputSchema: z.object({ [field]: z.string() }), execute: run }]),
);

async function ask(job) {
  const options = { model: models[job.api](job.model), system: INSTRUCTIONS, prompt: QUESTION, tools, stopWhen: stepCountIs(3) };
  await (job.stream ? streamText(options).consumeStream() : generateText(options));
}

const flush = () => provider.forceFlush();
