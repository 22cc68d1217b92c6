/** What `work` returns, or undefined if it throws: nothing of ours may reach the host program. */
export function suppressErrors<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** For a mistake in setting up, which would otherwise leave the user wondering where the spans are. */
export function warn(message: string): void {
  // Not `emitWarning`: it waits for the next tick, and a program that is exiting has none.
  suppressErrors(() => process.emit('warning', Object.assign(new Error(`capybara: ${message}`), { name: 'Warning' })));
}
