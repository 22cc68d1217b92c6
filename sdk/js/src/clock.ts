/** Times for spans. OpenTelemetry starts them on whole milliseconds, which leaves quick calls in no order. */
import type { HrTime } from '@opentelemetry/api';

const PLACES = 1000;
let millisecond = 0;
let taken = 0;

export class Stopwatch {
  private readonly began = performance.now();
  private readonly millisecond = Date.now();
  private readonly nanoseconds: number;

  constructor() {
    taken = this.millisecond === millisecond ? Math.min(taken + 1, PLACES) : 0;
    millisecond = this.millisecond;
    // Just before the millisecond, so that a model call which follows within it still comes later.
    this.nanoseconds = taken - PLACES;
  }

  get start(): HrTime {
    return this.after(0);
  }

  get now(): HrTime {
    return this.after(Math.round((performance.now() - this.began) * 1e6));
  }

  private after(elapsed: number): HrTime {
    const nanoseconds = (this.millisecond % 1000) * 1e6 + this.nanoseconds + elapsed;
    const carried = Math.floor(nanoseconds / 1e9);
    return [Math.floor(this.millisecond / 1000) + carried, nanoseconds - carried * 1e9];
  }
}
