import { openai } from '@ai-sdk/openai';
import { Agent, createTool } from '@voltagent/core';
import { z } from 'zod';
import { INSTRUCTIONS, QUESTION, TOOLS } from './shop.mjs';

const tools = Object.entries(TOOLS).map(([name, { field, run }]) =>
  createTool({ name, description: name, parameters: z.object({ [field]: z.string() }), execute: run }),
);

async function ask(job) {
  const agent = new Agent({ name: 'refunds', instructions: INSTRUCTIONS, model: openai.chat(job.model), tools, observability, memory: false });
  await (job.stream ? (await agent.streamText(QUESTION)).text : agent.generateText(QUESTION));
}

async function flush() {
  await new Promise((resolve) => setTimeout(resolve, 300)); // the last spans end after the call returns
  await processor.forceFlush();
}
