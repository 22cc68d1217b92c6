/** Resolves the OTLP endpoint from the OTEL_EXPORTER_OTLP_* variables, defaulting to a local capybara. */
import { readFileSync } from 'node:fs';
import { parseKeyPairsIntoRecord } from '@opentelemetry/core';
import type { Request } from './sync_http.js';
import { warn } from './guard.js';

export type Destination = Pick<Request, 'url' | 'options'>;

const LOCAL = 'http://127.0.0.1:4318/v1/traces';

function setting(name: string): string | undefined {
  return (process.env[`OTEL_EXPORTER_OTLP_TRACES_${name}`] || process.env[`OTEL_EXPORTER_OTLP_${name}`])?.trim();
}

function file(name: string): string | undefined {
  const path = setting(name);
  return path ? readFileSync(path, 'utf8') : undefined;
}

export function destination(endpoint?: string): Destination {
  const { OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: whole, OTEL_EXPORTER_OTLP_ENDPOINT: base } = process.env;
  const configured = whole?.trim() || (base?.trim() && `${base.trim().replace(/\/+$/, '')}/v1/traces`);
  // A replay listens on a port of its own, whatever the program names.
  const given = configured && process.env.CAPYBARA_REPLAY_URL ? undefined : endpoint;
  const url = new URL(given || configured || LOCAL);
  if (!/^https?:$/.test(url.protocol)) throw new TypeError('the endpoint must begin with http:// or https://');
  if (given && url.pathname === '/') url.pathname = '/v1/traces';
  if (!given && configured && setting('PROTOCOL') === 'grpc') {
    warn('spans are sent as OTLP/HTTP, but the configured endpoint is for gRPC: pass init() an `endpoint`');
  }
  // Credentials meant for the configured backend go to no other.
  const elsewhere = configured && URL.canParse(configured) && new URL(configured).origin !== url.origin;
  const headers = elsewhere ? {} : parseKeyPairsIntoRecord(setting('HEADERS'));
  return {
    url: url.href,
    options: {
      headers: { ...headers, 'content-type': 'application/x-protobuf' },
      timeout: Number(setting('TIMEOUT')) || 10_000,
      ca: file('CERTIFICATE'),
      cert: file('CLIENT_CERTIFICATE'),
      key: file('CLIENT_KEY'),
    },
  };
}
