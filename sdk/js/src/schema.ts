import { warn } from './guard.js';

const declared = new Map<unknown, string>();

/** The JSON Schema declared for a tool, as text. */
export function schemaOf(tool: unknown): string | undefined {
  return declared.get(tool);
}

/** A generator's result is the list of what it yielded, so any other schema is that of an item. */
export function ofItems(text: string): string {
  if (JSON.parse(text).type === 'array') return text;
  return `{"type":"array","items":${text.replaceAll('"$ref":"#', '"$ref":"#/items')}}`;
}

/** Declare what a tool returns, as a JSON Schema or a Zod schema. Its first violation in a run is a finding. */
export function schema<T extends object | string>(tool: string, shape: T): T {
  try {
    declared.set(tool, JSON.stringify(jsonSchema(shape)));
  } catch (error) {
    warn(`the schema of ${tool} is ignored: ${error}`);
  }
  return shape;
}

function jsonSchema(shape: any): object {
  if (typeof shape === 'string') return jsonSchema(JSON.parse(shape));
  // The input side, because a tool may leave out a field that has a default.
  const converter = shape['~standard']?.jsonSchema;
  if (converter) return converter.input({ target: 'draft-2020-12', libraryOptions: { unrepresentable: 'any' } });
  if (shape._zod) return require('zod/v4/core').toJSONSchema(shape, { io: 'input', unrepresentable: 'any' });
  if (shape._def) return require('zod-to-json-schema').zodToJsonSchema(shape);
  if (typeof shape !== 'object' || shape['~standard']) throw new TypeError('expected a JSON Schema or a Zod schema');
  return shape;
}
