/** Finds a function's parameter names from its source text, and its location from the stack. */
import { findSourceMap } from 'node:module';
import { fileURLToPath } from 'node:url';
import type { Attributes } from '@opentelemetry/api';

/** The file and line that called `callee`, through a source map where Node has one. */
export function callSite(callee: Function): Attributes {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const holder: { stack?: NodeJS.CallSite[] } = {};
  let site;
  try {
    Object.assign(Error, { prepareStackTrace: (_: Error, sites: unknown) => sites, stackTraceLimit: 1 });
    Error.captureStackTrace(holder, callee);
    site = holder.stack?.[0];
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
  let [file, line] = [site?.getFileName(), site?.getLineNumber()];
  if (!file || !line) return {};
  const entry = findSourceMap(file)?.findEntry(line - 1, (site?.getColumnNumber() ?? 1) - 1);
  if (entry && 'originalSource' in entry) [file, line] = [entry.originalSource, entry.originalLine + 1];
  return { 'code.file.path': file.startsWith('file:') ? fileURLToPath(file) : file, 'code.line.number': line };
}

const TOKEN = /\/\*[^]*?\*\/|\/\/.*|(["'`])(?:\\[^]|(?!\1)[^\\])*\1|=>|\.\.\.|[\p{ID_Continue}$]+|\S/gu;

/** The first token of each parameter: its name, `...`, or the bracket of a pattern. Undefined if they are hidden. */
export function parameters(fn: Function): string[] | undefined {
  const text = Function.prototype.toString.call(fn);
  if (/\[native code\]|\barguments\s*[[),]/.test(text)) return undefined;
  const found: string[] = [];
  let [depth, previous] = [0, ''];
  for (const [token] of text.matchAll(TOKEN)) {
    if (/^\/[/*]/.test(token)) continue;
    if (depth === 0 && token === '=>') return [previous];
    if (depth === 1 && token === ')') return found;
    if (depth === 1 && (previous === '(' || previous === ',')) found.push(token);
    if ('([{'.includes(token)) depth++;
    else if (')]}'.includes(token)) depth--;
    previous = token;
  }
  return undefined;
}

/** Maps arguments to parameter names. A single object argument is used as it is; undeclared extras are dropped. */
export function byName(args: unknown[], names: string[] | undefined): object {
  const rest = names?.indexOf('...') ?? 0;
  const taken = names && rest < 0 ? args.slice(0, names.length) : args;
  const [first] = taken;
  if (taken.length === 1 && first && Object.getPrototypeOf(first) === Object.prototype) return first;
  const name = (index: number) => (/^[\p{ID_Start}$_]/u.test(names?.[index] ?? '') ? names![index] : `arg${index}`);
  return Object.fromEntries(taken.map((value, index) => [name(index), value]));
}
