// Two runs: their paired difference on each figure. analysis/differences.py has the reasoning.

const pairBlocks = once(() => unpacked("pairs"));
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// Half the width of the 95% interval, or undefined where the report lacks the rows of one.
function marginOf(blocks, base, cell, space) {
  const places = [base, cell].map(({ result }) => result.place);
  const isInImage = space === "image" && cell.column.cells.some((each) => each.image != null);
  const block = blocks.find((each) =>
    each.column === cell.column.place && (each.space === "image") === isInImage && places.every((place) => each.results.includes(place)));
  if (!block) return undefined;
  block.entries ??= block.sizes ? bytesOf(block.vectors) : new Float32Array(bytesOf(block.vectors).buffer);
  const width = block.entries.length / block.results.length;
  const [a, b] = places.map((place) => block.results.indexOf(place));
  const delta = valueOf(cell, space) - valueOf(base, space);
  let squares = 0;
  for (let at = 0; at < width; at++) {
    squares += (block.entries[b * width + at] - block.entries[a * width + at] - delta * (block.sizes?.[at] ?? 0)) ** 2;
  }
  return block.scales[b] * Math.sqrt(squares);
}

function differences(blocks, view) {
  const space = spaceOf(view);
  return data.columns.flatMap((column) => {
    const cellsOf = (run) => column.cells.filter((cell) => cell.result.run === run && isScored(cell.result) && cell.new != null);
    return cellsOf(view.baseline).flatMap((base) => cellsOf(view.run).filter((cell) => cell !== base).map((cell) => {
      const [from, to, margin] = [valueOf(base, space), valueOf(cell, space), marginOf(blocks, base, cell, space)];
      const delta = to - from;
      const name = [column.name, cell.which, base.which && `against ${base.which}`].filter(Boolean).join(" ");
      const interval = margin === undefined ? "-" : [delta - margin, delta + margin].map((end) => signed(column, end, to)).join(" to ");
      const cells = [column.n.toLocaleString("en"), figure(column, from, to), figure(column, to), signed(column, delta, to), interval];
      return { column, name, delta, margin, cells, text: `${cells[3]} (${interval})`, unit: unitOf(column, space) };
    }));
  });
}

async function pairPage(view) {
  const rows = differences(await pairBlocks(), view);
  const space = spaceOf(view);
  const resultsOf = (run) => data.results.filter((result) => result.run === run);
  const picker = (key, text) => {
    const select = html("select", { id: `pick-${key}`, change: () => address.go({ [key]: select.value }) }, runNames.map((run) => option(run)));
    select.value = view[key];
    return html("label", {}, text, " ", select);
  };
  const named = (text, run) => html("p", {}, text, runLink(run), " ", marksOf(resultsOf(run)));
  const headers = ["Figure", "n", "Baseline", "Run", "Difference", "95% interval"];
  const table = plainTable(headers, rows.map((row) => [[row.name, " ", html("small", {}, row.unit)], ...row.cells]), { id: "differences" });
  const byUnit = Map.groupBy(rows.filter((row) => row.margin !== undefined), (row) => `${row.column.table} ${row.unit || row.name}`);
  const title = (unit) => `${shortened(view.run)} minus ${shortened(view.baseline)}${unit && ` (${unit})`}`;
  const spaceFlag = data.spaces.length > 1 ? ` --space ${space}` : "";
  return [
    html("h2", { tabindex: -1 }, "Two runs"),
    html("div", { class: "controls" },
      picker("run", "Run"), picker("baseline", "Baseline"),
      html("button", { id: "swap", click: () => address.go({ run: view.baseline, baseline: view.run }) }, "Swap")),
    named("Run: ", view.run), named("Baseline: ", view.baseline),
    caveat(space),
    rows.length ? table : html("p", {}, "These two have no current figure on the same examples."),
    html("p", { class: "quiet" },
      "The intervals are paired, and allow for examples that share an image. They cover the sampling of examples, and not of seeds. " +
      "This command adds p-values, and also compares runs that share only some of their examples:"),
    html("code", {}, `vlm-rescore compare --store ${data.store} --baseline=${shellWord(view.baseline)} --run=${shellWord(view.run)}${spaceFlag}`),
    [...byUnit.values()].map((own) => differenceChart(title(own[0].unit), own)),
  ];
}
