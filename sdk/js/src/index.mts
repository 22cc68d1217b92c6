// `import` and `require` reach the same modules, so they share one state.
export { init, runId, schema, score, trace, version, type InitOptions, type ScoreOptions, type TraceOptions } from './index.js';
