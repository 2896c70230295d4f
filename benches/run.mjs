// Times each feature through the interface that users call, and prints a Markdown table. From the project's root,
// after `cargo build --release` and `npm ci`: node benches/run.mjs [--rounds N] [--chart FILE.svg] [PART-OF-A-NAME…]
import { writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import channels from './cases/channels.mjs';
import consumers from './cases/consumers.mjs';
import ingest from './cases/ingest.mjs';
import yardsticks from './cases/yardsticks.mjs';
import { chart, rounded } from './lib/chart.mjs';
import { stopAll } from './lib/processes.mjs';
import { Missing } from './lib/servers.mjs';

/** @typedef {import('./lib/measure.mjs').Figures} Figures */

const { values: options, positionals: wanted } = parseArgs({
  options: { rounds: { type: 'string', default: '1' }, chart: { type: 'string' } },
  allowPositionals: true,
});

/** The round with the median rate. A time is a spread already, and gets one round. @param {() => Promise<Figures>} run */
async function measure(run) {
  const rounds = [];
  while (rounds.length < Number(options.rounds)) {
    const figures = await run().finally(stopAll);
    if ('time' in figures) return figures;
    rounds.push(figures);
  }
  return rounds.sort((a, b) => a.rate - b.rate)[rounds.length >> 1];
}

/** @param {Figures} figures */
const cells = (figures) =>
  'time' in figures
    ? [figures.time, '', '']
    : [rounded(figures.rate), figures.cpu ? rounded(figures.cpu) : '', figures.megabytes?.toFixed(0) ?? ''];

const results = new Map();
console.log('| | messages a second, or time | µs of CPU each | peak MB |\n|---|---|---|---|');
for (const [name, run] of Object.entries({ ...yardsticks, ...ingest, ...consumers, ...channels })) {
  if (wanted.length && !wanted.some((part) => name.includes(part))) continue;
  try {
    results.set(name, await measure(run));
    console.log(`| ${[name, ...cells(results.get(name))].join(' | ')} |`);
  } catch (error) {
    if (!(error instanceof Missing)) throw error;
    console.log(`| ${name} | skipped: ${error.message} | | |`);
  }
}
if (options.chart) writeFileSync(options.chart, chart(results));
process.exit(0);
