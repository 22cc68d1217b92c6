export { init, type InitOptions } from './init.js';
export { schema } from './schema.js';
export { runId, score, type ScoreOptions } from './score.js';
export { trace, type TraceOptions } from './trace.js';
export const version = '0.1.0';
