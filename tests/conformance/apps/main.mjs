// Runs each scenario. This is appended to an app.
for (const job of JSON.parse(process.env.JOBS)) {
  await fetch(`${process.env.PROVIDER}/begin`, { method: 'POST', body: job.name });
  await ask(job);
  await flush();
}
process.exit(0);
