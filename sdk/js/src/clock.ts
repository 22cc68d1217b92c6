/** Ordered span timestamps. OpenTelemetry starts spans on whole milliseconds, which loses the order of quick calls. */
import type { HrTime } from '@opentelemetry/api';

const SLOTS_PER_MS = 1000;
let millisecond = 0;
let taken = 0;

/** A millisecond, and nanoseconds from it. */
type Moment = [number, number];

/** Returns an increasing time just before the current millisecond, so a model call within it sorts later. */
function nextMoment(): Moment {
  const now = Date.now();
  taken = now === millisecond ? Math.min(taken + 1, SLOTS_PER_MS) : 0;
  millisecond = now;
  return [now, taken - SLOTS_PER_MS];
}

export class Stopwatch {
  private readonly began = performance.now();
  private readonly moment = nextMoment();

  /** A tool call ends before whatever follows it starts, or a quick retry would look like a parallel call. */
  constructor(private readonly isTool: boolean) {}

  get start(): HrTime {
    return this.after(0);
  }

  get now(): HrTime {
    const [ms, ns] = nextMoment();
    const ordered = (ms - this.moment[0]) * 1e6 + ns - this.moment[1];
    const measured = Math.round((performance.now() - this.began) * 1e6);
    const clockWasSet = ordered <= 0 || Math.abs(ordered - measured) > 1e8;
    return this.after(clockWasSet ? measured : this.isTool ? ordered : Math.max(ordered, measured));
  }

  private after(elapsed: number): HrTime {
    const [ms, ns] = this.moment;
    const nanoseconds = (ms % 1000) * 1e6 + ns + elapsed;
    const carried = Math.floor(nanoseconds / 1e9);
    return [Math.floor(ms / 1000) + carried, nanoseconds - carried * 1e9];
  }
}
