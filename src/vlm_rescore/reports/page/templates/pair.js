// Two runs: their paired difference on each figure. analysis/differences.py has the reasoning.

const pairBlocks = once(() => unpacked("pairs"));
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// Half the width of the 95% interval, and the uncorrected p. Neither, where the report lacks the rows of one.
function testOf(blocks, base, cell, space) {
  const places = [base, cell].map(({ result }) => result.place);
  const isInImage = space === "image" && cell.column.cells.some((each) => each.image != null);
  const block = blocks.find((each) =>
    each.column === cell.column.place && (each.space === "image") === isInImage && places.every((place) => each.results.includes(place)));
  if (!block) return {};
  block.entries ??= block.sizes ? bytesOf(block.vectors) : new Float32Array(bytesOf(block.vectors).buffer);
  const width = block.entries.length / block.results.length;
  const [a, b] = places.map((place) => block.results.indexOf(place));
  const delta = valueOf(cell, space) - valueOf(base, space);
  let squares = 0;
  for (let at = 0; at < width; at++) {
    squares += (block.entries[b * width + at] - block.entries[a * width + at] - delta * (block.sizes?.[at] ?? 0)) ** 2;
  }
  const margin = block.scales[b] * Math.sqrt(squares);
  return { margin, p: pairedP(delta, margin / block.criticalT, cell.column.clusters) };
}

function differences(blocks, view) {
  const space = spaceOf(view);
  const rows = data.columns.flatMap((column) => {
    const cellsOf = (run) => column.cells.filter((cell) => cell.result.run === run && isScored(cell.result) && cell.new != null);
    return cellsOf(view.baseline).flatMap((base) => cellsOf(view.run).filter((cell) => cell !== base).map((cell) => {
      const [from, to] = [valueOf(base, space), valueOf(cell, space)];
      const { margin, p } = testOf(blocks, base, cell, space);
      const delta = to - from;
      const name = [column.name, cell.which, base.which && `against ${base.which}`].filter(Boolean).join(" ");
      const interval = margin === undefined ? "-" : [delta - margin, delta + margin].map((end) => signed(column, end, to)).join(" to ");
      const figures = [column.n.toLocaleString("en"), figure(column, from, to), figure(column, to)];
      const difference = signed(column, delta, to);
      return { column, cell, name, delta, margin, p, figures, difference, interval, unit: unitOf(column, space) };
    }));
  });
  for (const family of Map.groupBy(rows, (row) => row.cell.isSubset).values()) applyHolm(family);
  for (const row of rows) {
    const starred = row.difference + (row.isSignificant ? "*" : "");
    const p = row.p === undefined ? "-" : row.p < 0.001 ? "< 0.001" : row.p.toFixed(3);
    Object.assign(row, { cells: [...row.figures, starred, row.interval, p], text: `${starred} (${row.interval})` });
  }
  return rows;
}

// It selects the page's figures, so that its p-values are corrected for as many tests.
function compareCommand(rows, view) {
  const words = [`vlm-rescore compare --store ${data.store} --baseline=${shellWord(view.baseline)} --run=${shellWord(view.run)}`];
  if (rows.some((row) => row.cell.image != null)) words.push(`--space ${spaceOf(view)}`);
  for (const metric of new Set(rows.map((row) => row.cell.metric))) words.push(`--metric=${shellWord(metric)}`);
  return words.join(" ");
}

async function pairPage(view) {
  const rows = differences(await pairBlocks(), view);
  const space = spaceOf(view);
  const resultsOf = (run) => data.results.filter((result) => result.run === run);
  const scoredRuns = [...new Set(data.results.filter(isScored).map((result) => result.run))].sort(byName);
  const picker = (key, text) => {
    const select = html("select", { id: `pick-${key}`, change: () => address.go({ [key]: select.value }) }, scoredRuns.map((run) => option(run, shortened(run))));
    select.value = view[key];
    return html("label", {}, text, " ", select);
  };
  const named = (text, run) => html("p", {}, text, runLink(run), " ", marksOf(resultsOf(run)));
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
    [...byUnit.values()].map((own) => differenceChart(title(own[0].unit), own)),
  ];
}
