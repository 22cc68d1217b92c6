/**
 * An HTTP client on a worker thread, whose responses can be awaited synchronously: in an `exit` handler, and in
 * a synchronous function during a replay. It also keeps these requests from the host's HTTP instrumentation.
 */
import { MessageChannel, receiveMessageOnPort, Worker } from 'node:worker_threads';

export interface Request {
  url: string;
  body: Uint8Array | string;
  /** As `https.request` takes them. */
  options: { headers: Record<string, string>; timeout: number; ca?: string; cert?: string; key?: string };
  retries: number;
}

export const NOT_HTTP = -1;

/** `status` is 0 if no response came, or `NOT_HTTP`. */
export interface HttpResponse {
  status: number;
  text: string;
}

// Held as text because a bundler would leave a worker's file behind.
const SOURCE = `
const { workerData: { port, answered } } = require('node:worker_threads');
const post = ({ url, body, options }) => new Promise((resolve, reject) => {
  const client = require(/^https:/i.test(url) ? 'node:https' : 'node:http');
  const request = client.request(url, { ...options, method: 'POST', agent: false }, (response) => {
    require('node:stream/consumers').text(response).then((text) => resolve({ status: response.statusCode, text }), reject);
  });
  request.on('timeout', () => request.destroy()).on('error', reject).end(body);
}).catch((error) => ({ status: /^HPE_/.test(error.code) ? ${NOT_HTTP} : 0, text: '' }));
let queue = Promise.resolve();
port.on('message', (request) => {
  queue = queue.then(async () => {
    let reply = await post(request);
    for (let tries = 0; tries < request.retries && [429, 502, 503, 504].includes(reply.status); tries++) {
      await new Promise((resolve) => setTimeout(resolve, 250 * 2 ** tries));
      reply = await post(request);
    }
    port.postMessage(reply);
    Atomics.add(answered, 0, 1);
    Atomics.notify(answered, 0);
  });
});
`;

/** Sends requests one at a time, in order. Never keeps the process alive. */
export class SyncHttpClient {
  private readonly answered = new Int32Array(new SharedArrayBuffer(4));
  private readonly channel = new MessageChannel();
  private readonly waiting: ((reply: HttpResponse) => void)[] = [];

  constructor() {
    const port = this.channel.port2;
    const workerData = { port, answered: this.answered };
    const env = { ...process.env, NODE_OPTIONS: '' }; // or the host's preloaded modules would run again there
    new Worker(SOURCE, { eval: true, execArgv: [], env, workerData, transferList: [port] })
      .on('error', () => {})
      .unref();
    this.channel.port1.on('message', (reply: HttpResponse) => this.waiting.shift()?.(reply)).unref();
  }

  get pending(): number {
    return this.waiting.length;
  }

  send(request: Request, then: (reply: HttpResponse) => void): void {
    this.channel.port1.postMessage(request);
    this.waiting.push(then);
  }

  /** Blocks until the next response has been passed to its callback. False if none came in time. */
  waitForResponse(milliseconds: number): boolean {
    for (;;) {
      const seen = Atomics.load(this.answered, 0);
      if (this.pollResponse()) return true;
      if (Atomics.wait(this.answered, 0, seen, milliseconds) === 'timed-out') return false;
    }
  }

  /** Passes a waiting response to its callback without yielding to the event loop. False if there is none. */
  pollResponse(): boolean {
    const received = receiveMessageOnPort(this.channel.port1);
    if (received) this.waiting.shift()?.(received.message);
    return received !== undefined;
  }
}
