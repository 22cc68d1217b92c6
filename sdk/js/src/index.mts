// `import` and `require` reach the same modules, so they share one state.
export { init, schema, trace, version, type InitOptions, type TraceOptions } from './index.js';
