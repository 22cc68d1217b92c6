/** Returns the result of `work`, or undefined if it throws: SDK errors must never reach the host program. */
export function suppressErrors<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** Emits a process warning about a set-up mistake that would otherwise lose spans silently. */
export function warn(message: string): void {
  // Not `emitWarning`: it waits for the next tick, and a program that is exiting has none.
  suppressErrors(() => process.emit('warning', Object.assign(new Error(`capybara: ${message}`), { name: 'Warning' })));
}
