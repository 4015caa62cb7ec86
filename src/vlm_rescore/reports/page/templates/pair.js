// Shows two runs' paired difference on each metric. It is computed from a vector for each score, with an entry for each
// cluster of examples. A block holds the vectors of the results that share their examples, in one column and space.
// analysis/error_vectors.py explains both.

const pairBlocks = once(() => unpacked("pairs"));
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function formatP(p) {
  if (p === undefined) return "-";
  return p < 0.001 ? "< 0.001" : p.toFixed(3);
}

// Returns the vector of one result in a block. A block with cluster `sizes` holds counts of hits, one byte each, and
// any other holds floats. They are decoded on first use.
function vectorOf(block, result) {
  block.entries ??= block.sizes ? bytesOf(block.vectors) : new Float32Array(bytesOf(block.vectors).buffer);
  const length = block.entries.length / block.results.length;
  const start = length * block.results.indexOf(result.index);
  return block.entries.subarray(start, start + length);
}

// Returns the block that has the vectors of both cells, which are in one column, or undefined if there is none.
function sharedBlock(blocks, baseCell, cell, space) {
  const blockSpace = showsImageSpace(cell.column.cells, space) ? "image" : "official";
  const hasBoth = (block) => [baseCell, cell].every(({ result }) => block.results.includes(result.index));
  return blocks.find((block) => block.column === cell.column.index && block.space === blockSpace && hasBoth(block));
}

// Tests the difference between two cells' scores. Returns half the width of its 95% interval and its uncorrected
// p-value, or neither if the report lacks a result's vector.
function pairedTest(blocks, baseCell, cell, space) {
  const block = sharedBlock(blocks, baseCell, cell, space);
  if (!block) return {};
  const [baseVector, vector] = [vectorOf(block, baseCell.result), vectorOf(block, cell.result)];
  const delta = scoreIn(cell, space) - scoreIn(baseCell, space);
  let squares = 0;
  for (let entry = 0; entry < vector.length; entry++) {
    // Counts of hits are not centred, so the difference that a cluster of this size has on average is subtracted.
    const expected = block.sizes ? delta * block.sizes[entry] : 0;
    squares += (vector[entry] - baseVector[entry] - expected) ** 2;
  }
  const marginPerDistance = block.scales[block.results.indexOf(cell.result.index)];
  const margin = marginPerDistance * Math.sqrt(squares);
  const standardError = margin / block.criticalT;
  return { margin, p: pairedP(delta, standardError, cell.column.clusters) };
}

// Returns a row for each pair of the run's and the baseline's current scores in one column, with their difference and
// its test. The p-values are corrected together, but those of subsets of a dataset apart from the others.
function differences(blocks, view) {
  const space = spaceOf(view);
  const rows = [];
  for (const column of data.columns) {
    const current = column.cells.filter((cell) => isScored(cell.result) && cell.new != null);
    const ofRun = (run) => current.filter((cell) => cell.result.run === run);
    for (const baseCell of ofRun(view.baseline)) {
      for (const cell of ofRun(view.run)) {
        if (cell !== baseCell) rows.push(differenceRow(blocks, baseCell, cell, space));
      }
    }
  }
  for (const family of groupsOf(rows, (row) => row.cell.isSubset)) applyHolm(family);
  return rows;
}

// Returns two cells' scores, their difference and its uncorrected test. A cell's `variant` tells apart a run's several
// results in one column.
function differenceRow(blocks, baseCell, cell, space) {
  const { column } = cell;
  const [baseScore, score] = [scoreIn(baseCell, space), scoreIn(cell, space)];
  const name = joinPresent([column.name, cell.variant, baseCell.variant && `against ${baseCell.variant}`], " ");
  const { margin, p } = pairedTest(blocks, baseCell, cell, space);
  return { column, cell, name, unit: unitOf(column, space), baseScore, score, delta: score - baseScore, margin, p };
}

// Formats a difference, with a star if it is significant.
function formatDifference({ column, delta, score, isSignificant }) {
  return formatSigned(column, delta, score) + (isSignificant ? "*" : "");
}

// Formats the 95% interval of a difference.
function formatInterval({ column, delta, margin, score }) {
  if (margin === undefined) return "-";
  return `${formatSigned(column, delta - margin, score)} to ${formatSigned(column, delta + margin, score)}`;
}

// Returns the table of two runs' scores and differences.
function differencesTable(rows) {
  const headers = ["Metric", "n", "Baseline", "Run", "Difference", "95% interval", "p"];
  const contentsOf = (row) => [
    [row.name, " ", html("small", {}, row.unit)],
    row.column.n.toLocaleString("en"),
    formatScore(row.column, row.baseScore, row.score),
    formatScore(row.column, row.score),
    formatDifference(row),
    formatInterval(row),
    formatP(row.p),
  ];
  return plainTable(headers, rows.map(contentsOf), { id: "differences" });
}

// Returns charts of the differences that have an interval. Those of one leaderboard table and unit share a chart.
function differenceCharts(rows, view) {
  const labelled = rows
    .filter((row) => row.margin !== undefined)
    .map((row) => ({ ...row, text: `${formatDifference(row)} (${formatInterval(row)})` }));
  const title = `${shortened(view.run)} minus ${shortened(view.baseline)}`;
  return groupsOf(labelled, (row) => `${row.column.table} ${row.unit || row.name}`).map((chartRows) => {
    const { unit } = chartRows[0];
    return differenceChart(unit ? `${title} (${unit})` : title, chartRows);
  });
}

// Returns the equivalent command. It selects the same metrics, so that its p-values are corrected for the same tests.
function compareCommand(rows, view) {
  const words = [
    `vlm-rescore compare --store ${data.store}`, // The store's path arrives quoted.
    `--baseline=${shellWord(view.baseline)}`,
    `--run=${shellWord(view.run)}`,
  ];
  const hasTwoSpaces = rows.some((row) => row.cell.image != null);
  if (hasTwoSpaces) words.push(`--space ${spaceOf(view)}`);
  for (const metric of new Set(rows.map((row) => row.cell.metric))) words.push(`--metric=${shellWord(metric)}`);
  return words.join(" ");
}

// Returns the menus that choose the run and the baseline from `runs`, and a button that swaps the two.
function pairControls(view, runs) {
  const menu = (key, text) => {
    const change = ({ target }) => address.go({ [key]: target.value });
    const select = html("select", { id: `pick-${key}`, change }, runs.map((run) => option(run, shortened(run))));
    select.value = view[key];
    return html("label", {}, text, " ", select);
  };
  const swap = () => address.go({ run: view.baseline, baseline: view.run });
  return html("div", { class: "controls" },
    menu("run", "Run"), menu("baseline", "Baseline"), html("button", { id: "swap", click: swap }, "Swap"));
}

// Returns the elements of the page that compares two runs.
async function pairPage(view) {
  const rows = differences(await pairBlocks(), view);
  const scoredRuns = distinct(data.results.filter(isScored).map((result) => result.run)).sort(byName);
  const canBeCompared = scoredRuns.includes(view.run) && scoredRuns.includes(view.baseline);
  const named = (text, run) => html("p", {}, text, runLink(run), " ", flagBadges(resultsOf(run)));
  return [
    html("h2", { tabindex: -1 }, "Two runs"),
    pairControls(view, scoredRuns),
    named("Run: ", view.run),
    named("Baseline: ", view.baseline),
    rows.length ? differencesTable(rows) : html("p", {}, "These two runs have no current scores on the same examples."),
    quietText(
      "The intervals are paired, and allow for examples that share an image. They cover the sampling of examples, " +
      "but not the variation between seeds. A star, or blue in the chart, means p < 0.05 after Holm's correction " +
      "over these metrics, with subsets corrected separately. The intervals are not corrected, so an interval may " +
      "exclude 0 without a star."),
    canBeCompared && [
      quietText("This command gives the same numbers, and also compares runs that share only some of their examples:"),
      command(compareCommand(rows, view)),
    ],
    differenceCharts(rows, view),
  ];
}
