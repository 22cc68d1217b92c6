import { openai } from '@ai-sdk/openai';
import { Agent } from '@mastra/core/agent';
import { Mastra } from '@mastra/core/mastra';
import { createTool } from '@mastra/core/tools';
import { z } from 'zod';
import { INSTRUCTIONS, QUESTION, TOOLS } from './shop.mjs';

const tools = Object.fromEntries(
  Object.entries(TOOLS).map(([id, { field, run }]) => [
    id,
    createTool({ id, description: id, inputSchema: z.object({ [field]: z.string() }), execute: run }),
  ]),
);

async function ask(job) {
  const refunds = new Agent({ id: 'refunds', name: 'refunds', instructions: INSTRUCTIONS, model: openai[job.api](job.model), tools });
  const agent = new Mastra({ agents: { refunds }, observability, logger: false }).getAgent('refunds');
  await (job.stream ? (await agent.stream(QUESTION)).consumeStream() : agent.generate(QUESTION));
}

async function flush() {
  await new Promise((resolve) => setTimeout(resolve, 300)); // the last spans end after the call returns
  await exporter.flush();
}
