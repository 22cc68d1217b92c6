// What every Node app shares: the agent's instructions and tools. Each app defines `ask(job)` and `flush()`.
export const { PROVIDER, QUESTION } = process.env;
export const INSTRUCTIONS = 'You are the refunds assistant of Acme.';
export const TOOLS = {
  get_order: {
    field: 'order_id',
    run: async () => {
      throw new Error('order service timed out');
    },
  },
  get_refund_policy: { field: 'country', run: async ({ country }) => ({ country, window_days: 30 }) },
};
