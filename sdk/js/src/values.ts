/** Turns any value into JSON of bounded size, without changing it or consuming an iterator. */
import { types } from 'node:util';

const MAX_CHARACTERS = 1 << 20;
const MAX_DEPTH = 32;
const SHORT = 256;
const NODE_COST = 8;

/** Serialises values within a size budget. Past it, lists and text are truncated but object fields are kept. */
export class BoundedSerializer {
  truncated = false;
  private left = MAX_CHARACTERS;
  private readonly ancestors: object[] = [];

  /** Text as it is, anything else as JSON. */
  text(value: unknown): string {
    const plain = this.plain(value);
    return typeof value === 'string' ? (plain as string) : JSON.stringify(plain ?? null);
  }

  /** Adds to a list that is recorded an item at a time. False once there is no room. */
  append(items: unknown[], value: unknown): boolean {
    if (this.left > 0) return items.push(this.plain(value)) > 0;
    this.truncated = true;
    return false;
  }

  plain(value: unknown): unknown {
    this.left -= NODE_COST;
    if (typeof value === 'string') return this.cut(value);
    if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
    if (typeof value !== 'object' || value === null) return typeof value === 'function' ? undefined : value;
    if (this.ancestors.includes(value)) return '<circular>';
    if (this.ancestors.length >= MAX_DEPTH) {
      this.truncated = true;
      return '<too deep>';
    }
    this.ancestors.push(value);
    try {
      return this.object(value);
    } catch {
      return '<unreadable>';
    } finally {
      this.ancestors.pop();
    }
  }

  private cut(text: string): string {
    const room = Math.max(this.left, SHORT);
    this.left -= Math.min(text.length, room);
    if (text.length <= room) return text;
    this.truncated = true;
    return `${text.slice(0, room)}…`;
  }

  private object(value: any): unknown {
    if (ArrayBuffer.isView(value) || types.isAnyArrayBuffer(value)) return `<${value.byteLength} bytes>`;
    if (typeof value.toJSON === 'function') return this.plain(value.toJSON());
    if (Array.isArray(value) || types.isSet(value)) {
      const items: unknown[] = [];
      for (const item of value) if (!this.append(items, item)) break;
      return items;
    }
    if (types.isMap(value)) return this.record(value.keys(), (key) => value.get(key));
    if (types.isNativeError(value)) return { error: this.cut(`${value.name}: ${value.message}`) };
    if (types.isPromise(value) || typeof value.next === 'function' || Symbol.asyncIterator in value) {
      return `<${value[Symbol.toStringTag] ?? value.constructor?.name}>`;
    }
    return this.record(Object.keys(value), (key) => value[key]);
  }

  private record<K>(keys: Iterable<K>, read: (key: K) => unknown): object {
    const fields: [string, unknown][] = [];
    for (const key of keys) {
      if (this.left < -MAX_CHARACTERS / 8) {
        this.truncated = true;
        break;
      }
      fields.push([this.cut(String(key)), this.plain(read(key))]);
    }
    return Object.fromEntries(fields);
  }
}
