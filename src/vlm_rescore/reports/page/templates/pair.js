// Shows two runs' paired difference on each metric. analysis/error_vectors.py explains the vectors that it is computed from.

const pairBlocks = once(() => unpacked("pairs"));
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function formatP(p) {
  if (p === undefined) return "-";
  return p < 0.001 ? "< 0.001" : p.toFixed(3);
}

// Returns half the width of the 95% interval and the uncorrected p-value, or neither if the report lacks a result's
// vector.
function pairedTest(blocks, base, cell, space) {
  const indices = [base, cell].map(({ result }) => result.index);
  const isInImage = space === "image" && cell.column.cells.some((other) => other.image != null);
  const block = blocks.find(({ column, space: blockSpace, results }) =>
    column === cell.column.index && (blockSpace === "image") === isInImage && indices.every((index) => results.includes(index)));
  if (!block) return {};
  block.entries ??= block.sizes ? bytesOf(block.vectors) : new Float32Array(bytesOf(block.vectors).buffer);
  const width = block.entries.length / block.results.length;
  const [a, b] = indices.map((index) => block.results.indexOf(index));
  const delta = valueOf(cell, space) - valueOf(base, space);
  let squares = 0;
  for (let entry = 0; entry < width; entry++) {
    squares += (block.entries[b * width + entry] - block.entries[a * width + entry] - delta * (block.sizes?.[entry] ?? 0)) ** 2;
  }
  const margin = block.scales[b] * Math.sqrt(squares);
  return { margin, p: pairedP(delta, margin / block.criticalT, cell.column.clusters) };
}

// Returns a row for each metric on which the run and the baseline can be compared, with corrected p-values.
function differences(blocks, view) {
  const space = spaceOf(view);
  const rows = data.columns.flatMap((column) => {
    const cellsOf = (run) => column.cells.filter((cell) => cell.result.run === run && isScored(cell.result) && cell.new != null);
    return cellsOf(view.baseline).flatMap((base) => cellsOf(view.run).filter((cell) => cell !== base).map((cell) => {
      const [from, to] = [valueOf(base, space), valueOf(cell, space)];
      const { margin, p } = pairedTest(blocks, base, cell, space);
      const delta = to - from;
      const name = [column.name, cell.variant, base.variant && `against ${base.variant}`].filter(Boolean).join(" ");
      const interval = margin === undefined ? "-" : [delta - margin, delta + margin].map((end) => formatSigned(column, end, to)).join(" to ");
      const scores = [column.n.toLocaleString("en"), formatScore(column, from, to), formatScore(column, to)];
      const difference = formatSigned(column, delta, to);
      return { column, cell, name, delta, margin, p, scores, difference, interval, unit: unitOf(column, space) };
    }));
  });
  for (const family of Map.groupBy(rows, (row) => row.cell.isSubset).values()) applyHolm(family);
  for (const row of rows) {
    const starred = row.difference + (row.isSignificant ? "*" : "");
    Object.assign(row, { cells: [...row.scores, starred, row.interval, formatP(row.p)], text: `${starred} (${row.interval})` });
  }
  return rows;
}

// Returns the equivalent command. It selects the same metrics, so that its p-values are corrected for the same tests.
function compareCommand(rows, view) {
  const words = [`vlm-rescore compare --store ${data.store} --baseline=${shellWord(view.baseline)} --run=${shellWord(view.run)}`];
  if (rows.some((row) => row.cell.image != null)) words.push(`--space ${spaceOf(view)}`);
  for (const metric of new Set(rows.map((row) => row.cell.metric))) words.push(`--metric=${shellWord(metric)}`);
  return words.join(" ");
}

// Returns the elements of the page that compares two runs.
async function pairPage(view) {
  const rows = differences(await pairBlocks(), view);
  const resultsOf = (run) => data.results.filter((result) => result.run === run);
  const scoredRuns = [...new Set(data.results.filter(isScored).map((result) => result.run))].sort(byName);
  const picker = (key, text) => {
    const select = html("select", { id: `pick-${key}`, change: () => address.go({ [key]: select.value }) }, scoredRuns.map((run) => option(run, shortened(run))));
    select.value = view[key];
    return html("label", {}, text, " ", select);
  };
  const named = (text, run) => html("p", {}, text, runLink(run), " ", flagBadges(resultsOf(run)));
  const headers = ["Metric", "n", "Baseline", "Run", "Difference", "95% interval", "p"];
  const table = plainTable(headers, rows.map((row) => [[row.name, " ", html("small", {}, row.unit)], ...row.cells]), { id: "differences" });
  const byUnit = Map.groupBy(rows.filter((row) => row.margin !== undefined), (row) => `${row.column.table} ${row.unit || row.name}`);
  const title = (unit) => `${shortened(view.run)} minus ${shortened(view.baseline)}${unit && ` (${unit})`}`;
  const canBeCompared = [view.run, view.baseline].every((run) => scoredRuns.includes(run));
  return [
    html("h2", { tabindex: -1 }, "Two runs"),
    html("div", { class: "controls" },
      picker("run", "Run"), picker("baseline", "Baseline"),
      html("button", { id: "swap", click: () => address.go({ run: view.baseline, baseline: view.run }) }, "Swap")),
    named("Run: ", view.run), named("Baseline: ", view.baseline),
    rows.length ? table : html("p", {}, "These two runs have no current scores on the same examples."),
    html("p", { class: "quiet" },
      "The intervals are paired, and allow for examples that share an image. They cover the sampling of examples, but not the variation " +
      "between seeds. A star, or blue in the chart, means p < 0.05 after Holm's correction over these metrics, with subsets corrected " +
      "separately. The intervals are not corrected, so an interval may exclude 0 without a star."),
    canBeCompared && [
      html("p", { class: "quiet" }, "This command gives the same numbers, and also compares runs that share only some of their examples:"),
      command(compareCommand(rows, view)),
    ],
    [...byUnit.values()].map((unitRows) => differenceChart(title(unitRows[0].unit), unitRows)),
  ];
}
