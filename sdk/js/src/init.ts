import { context, trace, type ProxyTracerProvider, type Tracer, type TracerProvider } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { defaultResource, detectResources, envDetector, resourceFromAttributes } from '@opentelemetry/resources';
import { BasicTracerProvider, type SpanProcessor } from '@opentelemetry/sdk-trace-base';
import { destination } from './destination.js';
import { Exporter } from './export.js';
import { suppressErrors, warn } from './guard.js';
import { sendHello } from './replay.js';

export interface InitOptions {
  /** Used where no provider is set up yet. `OTEL_SERVICE_NAME` is the default. */
  serviceName?: string;
  /** An OTLP/HTTP address. The default is that of the `OTEL_EXPORTER_OTLP_*` variables, else a local capybara. */
  endpoint?: string;
}

export interface Provider extends TracerProvider {
  forceFlush(): Promise<void>;
  shutdown(): Promise<void>;
}

interface HostProvider extends Provider {
  addSpanProcessor?(processor: SpanProcessor): void;
  _activeSpanProcessor?: { _spanProcessors?: SpanProcessor[] };
}

let provider: Provider | undefined;

export function tracer(): Tracer {
  return (provider ?? trace).getTracer('capybara');
}

/** Export spans to capybara. Call it after setting up any provider of your own; later calls do nothing. */
export function init(options: InitOptions = {}): Provider {
  if (provider) return provider;
  suppressErrors(sendHello);
  if (process.env.OTEL_SDK_DISABLED?.trim().toLowerCase() === 'true') return new BasicTracerProvider();
  try {
    const exporter = new Exporter(destination(options.endpoint));
    provider = join(exporter) ?? create(exporter, options.serviceName);
    context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable()); // refused where there is one
    return provider;
  } catch (error) {
    warn(`tracing is off: ${error}`);
    return new BasicTracerProvider();
  }
}

function join(exporter: Exporter): Provider | undefined {
  const registered = trace.getTracerProvider() as Partial<ProxyTracerProvider>;
  const host = (registered.getDelegate?.() ?? registered) as HostProvider;
  // From 2.0 there is no public way to add a processor to a provider that exists.
  const processors = host._activeSpanProcessor?._spanProcessors;
  if (host.addSpanProcessor) host.addSpanProcessor(exporter);
  else if (processors) processors.push(exporter);
  else return undefined;
  return host;
}

function create(exporter: Exporter, serviceName?: string): Provider {
  const named = (name?: string) => (name ? resourceFromAttributes({ 'service.name': name }) : null);
  const resource = defaultResource()
    .merge(named('capybara'))
    .merge(detectResources({ detectors: [envDetector] }))
    .merge(named(serviceName));
  const created = new BasicTracerProvider({ resource, spanProcessors: [exporter] });
  if (!trace.setGlobalTracerProvider(created)) {
    warn('the tracer provider in use takes no exporter, so only functions wrapped in trace() are recorded');
  }
  return created;
}
