// A bar chart in SVG of the gateway beside the baseline: a panel for each figure, and a bar for each contender.

const CONTENDERS = [
  ['Node baseline', 'Node baseline', '#8a8f98'],
  ['ingest, `GD`', 'tapline, embedded', '#1f6feb'],
  ['ingest, NATS', 'tapline, NATS', '#2da44e'],
];
/** @type {['rate' | 'cpu' | 'megabytes', string][]} */
const PANELS = [['rate', 'Events a second (more is better)'], ['cpu', 'µs of CPU an event'], ['megabytes', 'Peak memory in MB']];
const [LEFT, LONGEST, ROW, PANEL] = [150, 420, 26, 124];

/** @param {number} figure */
export const rounded = (figure) => Number(figure.toPrecision(3)).toLocaleString('en');

/** @param {Map<string, import('./measure.mjs').Figures>} results */
export function chart(results) {
  const panels = PANELS.flatMap(([key, title], panel) => {
    const figures = CONTENDERS.map(([name]) => {
      const result = results.get(name);
      if (!result || !('rate' in result)) throw new Error(`the chart needs the case "${name}"`);
      return result[key] ?? 0;
    });
    const bars = CONTENDERS.flatMap(([, label, colour], row) => {
      const [top, width] = [panel * PANEL + 38 + row * ROW, Math.round((figures[row] / Math.max(...figures)) * LONGEST)];
      return [
        `<text x="${LEFT - 10}" y="${top + 14}" text-anchor="end">${label}</text>`,
        `<rect x="${LEFT}" y="${top}" width="${width}" height="19" fill="${colour}"/>`,
        `<text x="${LEFT + width + 8}" y="${top + 14}">${rounded(figures[row])}</text>`,
      ];
    });
    return [`<text x="${LEFT}" y="${panel * PANEL + 27}" font-weight="bold">${title}</text>`, ...bars];
  });
  const size = `width="660" height="${PANELS.length * PANEL + 8}"`;
  const head = `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="14" fill="#1f2328">`;
  return [head, `<rect ${size} fill="white"/>`, ...panels, '</svg>', ''].join('\n');
}
