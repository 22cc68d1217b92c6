/**
 * Serves the tools of Vercel's AI SDK from the recording, with no wrapper. `capybara replay` has Node load this first.
 * An ES module's exports cannot be replaced from outside, so a few lines are added to the `ai` package as it loads.
 */
import Module from 'node:module';
import { announce, ask, recordedError, recordedValue, stop, TRACED } from './replay.js';
import { BoundedSerializer } from './values.js';

const AI_MODULE = /[\\/]node_modules[\\/]ai[\\/]dist[\\/].*\.[cm]?js$/;
// The assignment fails in every module but the one that declares the function.
const PATCH = ['generateText', 'generateTextInternal', 'streamText', 'streamTextInternal']
  .map((name) => `\n;try { ${name} = globalThis[Symbol.for('capybara.serveTools')](${name}); } catch {}`)
  .join('');

// For a Node that runs its hooks on another thread.
const LOADER = `export async function load(url, context, next) {
  const loaded = await next(url, context);
  if (!${AI_MODULE}.test(url) || loaded.format !== 'module') return loaded;
  return { ...loaded, source: Buffer.from(loaded.source) + ${JSON.stringify(PATCH)} };
}`;

interface Tool {
  execute?: (input: unknown, options?: { toolCallId?: string }) => unknown;
}

const wrappers = new WeakSet<Function>();

function served(name: string, tool: Tool): Tool {
  const { execute } = tool;
  if (typeof execute !== 'function' || wrappers.has(execute) || TRACED.has(name)) return tool;
  announce(name);
  const wrapped: Required<Tool> = {
    ...tool,
    execute(input, options) {
      const decision = ask(name, JSON.stringify(new BoundedSerializer().plain(input) ?? {}), options?.toolCallId ?? '');
      if (decision.action === 'run') return execute.call(tool, input, options);
      if (decision.action === 'stop') return stop(decision.message);
      if (decision.action === 'raise') return Promise.reject(recordedError(decision.type, decision.message));
      return Promise.resolve(recordedValue(decision.output, Boolean(decision.text)));
    },
  };
  wrappers.add(wrapped.execute);
  return wrapped;
}

function serveTools(generate: Function): Function {
  return new Proxy(generate, {
    apply(_, self, [options, ...rest]) {
      const tools = Object.entries<Tool>(options?.tools ?? {}).map(([name, tool]) => [name, tool && served(name, tool)]);
      return generate.call(self, tools.length ? { ...options, tools: Object.fromEntries(tools) } : options, ...rest);
    },
  });
}

function patchOnLoad(modules: any): void {
  if (modules.registerHooks) {
    return modules.registerHooks({
      load(url: string, context: unknown, next: Function) {
        const loaded = next(url, context);
        if (!AI_MODULE.test(url) || !loaded.source) return loaded;
        return { ...loaded, source: Buffer.from(loaded.source) + PATCH };
      },
    });
  }
  modules.register(`data:text/javascript,${encodeURIComponent(LOADER)}`);
  const compile = modules.prototype._compile;
  modules.prototype._compile = function (source: string, file: string, ...rest: unknown[]) {
    return compile.call(this, AI_MODULE.test(file) ? source + PATCH : source, file, ...rest);
  };
}

Object.assign(globalThis, { [Symbol.for('capybara.serveTools')]: serveTools });
patchOnLoad(Module);
