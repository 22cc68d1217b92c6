/** What `work` returns, or undefined if it throws: nothing of ours may reach the host program. */
export function quietly<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** For a mistake in setting up, which would otherwise leave the user wondering where the spans are. */
export function warn(message: string): void {
  process.emitWarning(`capybara: ${message}`);
}
