// Draws the leaderboard, and the charts of the runs that it shows.

const FIRST_ROWS = 200;
const [COLUMNS_ON_PAPER, ROWS_ON_PAPER, CURVES_ON_PAPER] = [7, 20, 18];
const LEGEND =
  "Each cell has the score and its rank, then the saved score → the corrected one, and the change. A training run is ranked " +
  `by its last checkpoint, and copies count once. *: p < 0.05 ${data.correction}. `;

// Fills the menus that filter, group and sort the leaderboard.
function fillControls() {
  const flags = [...new Set(data.results.flatMap((result) => result.flags))].map((flag) => option(flag));
  const values = data.fields.map((field, index) => {
    const known = [...new Set(data.results.map((result) => result.fields[index]))].filter((value) => value != null);
    return html("optgroup", { label: field }, known.sort(byName).map((value) => option(`${field}=${value}`)));
  });
  const columns = data.columns.flatMap(({ key, name }) => [option(key, name), option(`-${key}`, `${name}, worst first`)]);
  byId("only").append(option("", "all results"), ...flags, ...values);
  byId("group").append(option("", "nothing"), ...data.fields.map((field) => option(field)));
  byId("sort").append(option("", "the first column"), option("name"), option("change", "changed most"), ...columns);
}

// Returns the runs that a search matches, as on the command line: a full or short name, or else a glob, or else part of
// a name.
function runsNamed(pattern) {
  if (runNames.includes(pattern)) return [pattern];
  const named = runNames.filter((name) => shortened(name) === pattern);
  if (named.length) return named;
  const glob = globExpression(pattern);
  const matching = glob ? runNames.filter((name) => glob.test(name)) : [];
  const hasPart = (name) => [name, shortened(name)].some((spelling) => spelling.toLowerCase().includes(pattern.toLowerCase()));
  const ofTrainingRun = data.curves.filter((curve) => curve.name === pattern).map((curve) => curve.trainingRun);
  const checkpoints = data.results.filter((result) => ofTrainingRun.includes(result.trainingRun)).map((result) => result.run);
  return [matching, runNames.filter(hasPart), checkpoints].find((runs) => runs.length) ?? [];
}

// Returns a glob as a regular expression, or undefined if the pattern is not a glob or has an invalid range such as
// [9-0].
function globExpression(pattern) {
  const translated = (token, not, members) =>
    members ? `[${not && "^"}${members.replace(/[\\^[]/g, "\\$&")}]` : ({ "*": ".*", "?": "." }[token] ?? `\\${token}`);
  const source = pattern.replace(/\*+/g, "*").replace(/\[(!?)([^\]]+)\]|[$()*+.?[\\\]^{|}]/g, translated);
  try {
    return /[*?[]/.test(pattern) ? new RegExp(`^${source}$`, "i") : undefined;
  } catch {
    return undefined;
  }
}

// Returns the results that pass the search and the filter.
function chosenResults(view) {
  const runs = new Set(runsNamed((view.find ?? "").trim()));
  const filterValues = (result) => [...result.flags, ...data.fields.map((field, index) => `${field}=${result.fields[index]}`)];
  return data.results.filter((result) => runs.has(result.run) && (!view.only || filterValues(result).includes(view.only)));
}

// Groups results into one row for each run, and sorts the rows. Runs with no current score come last.
function sortedRows(results, columns, view) {
  const column = columns.find(({ key }) => [key, `-${key}`].includes(view.sort)) ?? columns[0];
  const isWorstFirst = view.sort === `-${column?.key}`;
  const sign = column?.lowerIsBetter === isWorstFirst ? 1 : -1;
  const sortValue = (cell) => {
    if (view.sort === "name" || !isScored(cell.result) || cell.new == null) return -Infinity;
    if (view.sort === "change") return Math.abs(cell.new - (cell.old ?? cell.new));
    return cell.column === column ? sign * valueOf(cell, spaceOf(view)) : -Infinity;
  };
  const rows = [...Map.groupBy(results, (result) => result.run)].map(([run, members]) => {
    const cells = members.flatMap((result) => result.cells);
    return { run, results: members, cells, sortKey: Math.max(...cells.map(sortValue)) };
  });
  return rows.sort((a, b) => b.sortKey - a.sortKey || byName(a.run, b.run));
}

// Returns a score with its rank, and below it the change from the old score.
function scoreCell(cell, space) {
  const { column } = cell;
  const [was, rank] = cell.ranks[space];
  const before = was && was !== rank && column.hasOld ? `, was\u00a0#${was}` : "";
  const change = cell.old != null && cell.new != null && formatSigned(column, cell.new - cell.old, cell.new);
  const oldToNew = `${formatScore(column, cell.old, cell.new)}\u00a0→\u00a0${formatScore(column, cell.new)}`;
  const rankText = rank ? `\u00a0#${rank}` : !cell.result.isEarlierCheckpoint && " unranked";
  return html("div", { class: !isScored(cell.result) && "stale" },
    html("b", {}, formatScore(column, valueOf(cell, space))),
    html("span", { class: rank === 1 ? "rank first" : "rank" }, rankText),
    column.hasOld && change && html("small", {}, `${oldToNew} ${change}${cell.isSignificant ? "*" : ""}`, html("span", { class: "extra" }, before)),
    cell.variant && html("small", {}, cell.variant));
}

// Returns a row for the last checkpoint of each training run, with the other checkpoints' rows in `earlier`.
function foldCheckpoints(rows) {
  const stepOf = (row) => row.results[0].step ?? Number.MAX_SAFE_INTEGER;
  const isRanked = (row) => row.results.some((result) => isScored(result) && !result.isEarlierCheckpoint);
  const earlierRows = new Map();
  for (const members of Map.groupBy(rows, (row) => row.results[0].trainingRun).values()) {
    const latestFirst = members.toSorted((a, b) => stepOf(b) - stepOf(a));
    const listed = latestFirst.some(isRanked) ? latestFirst.filter(isRanked) : latestFirst.slice(0, 1);
    for (const row of listed) earlierRows.set(row, row === listed[0] ? latestFirst.filter((other) => !listed.includes(other)) : []);
  }
  return rows.filter((row) => earlierRows.has(row)).map((row) => ({ ...row, earlier: earlierRows.get(row), copies: [] }));
}

// Moves the row of each run that only copies another's answers into that other row's `copies`.
function foldCopies(rows) {
  const byRun = new Map(rows.map((row) => [row.run, row]));
  return rows.filter((row) => {
    const originals = new Set(row.results.map((result) => byRun.get(data.results[result.copyOf]?.run)));
    const [original] = originals;
    if (originals.size > 1 || !original || original === row || row.earlier.length) return true;
    original.copies.push(row);
    return false;
  });
}

// The folds that the reader has opened. They stay open when the tables are redrawn.
const unfolded = new Set();

// Returns a run's table row, followed by the foldable rows of its other checkpoints and its copies.
function rowsOfRun(row, columns, view, isForPaper) {
  const stepLink = ({ run, results: [{ step }] }) => runLink(run, step == null ? "final" : `step ${step}`);
  const fold = (rows, name, text) => {
    if (!rows.length) return { rows };
    const [key, folded] = [`${text} ${row.run}`, rows.map((other) => runRow(other, columns, view, name(other)))];
    const toggle = html("button", { class: "fold" }, text);
    function setOpen(isOpen) {
      for (const element of folded) Object.assign(element, { className: "checkpoint", hidden: !isOpen });
      toggle.ariaExpanded = isOpen;
    }
    toggle.addEventListener("click", () => {
      if (!unfolded.delete(key)) unfolded.add(key);
      setOpen(unfolded.has(key));
    });
    setOpen((isForPaper && view.all) || unfolded.has(key));
    return { rows: folded, toggle };
  };
  const isLater = (other) => (other.results[0].step ?? Infinity) > (row.results[0].step ?? Infinity);
  const folds = [
    fold(row.earlier, stepLink, count(row.earlier.length, `${row.earlier.some(isLater) ? "other" : "earlier"} checkpoint`)),
    fold(row.copies, ({ run }) => runLink(run), `${count(row.copies.length, "run")} with the same answers`),
  ];
  const laterUnscored = row.earlier.filter(isLater).flatMap((other) => other.results).filter((result) => !isScored(result));
  const later = laterUnscored.length && html("mark", {}, `a later step is ${laterUnscored[0].state}`);
  return [runRow(row, columns, view, runLink(row.run), [later, ...folds.map((part) => part.toggle)]), folds.map((part) => part.rows)];
}

// Returns one table row. Ticking its checkbox picks the run for a comparison.
function runRow({ run, results, cells }, columns, view, name, toggle) {
  const pick = ({ target }) => {
    const { baseline } = address.read();
    if (!target.checked) address.go({ baseline: "" });
    else address.go(baseline ? { run } : { baseline: run });
  };
  const checkbox = { type: "checkbox", "aria-label": `Compare ${run}`, value: run, checked: view.baseline === run, change: pick };
  const cellsOf = (column) => cells.filter((cell) => cell.column === column).map((cell) => scoreCell(cell, spaceOf(view)));
  const framesOf = (members) => [...new Set(members.map((result) => result.frame))].filter(Boolean).join(", ");
  const frames = data.fields.includes("frame") && html("small", { class: "extra" }, framesOf(results));
  return html("tr", {},
    html("th", { scope: "row" }, results.some(isScored) && html("input", checkbox), name, " ", frames, " ", flagBadges(results), toggle),
    columns.map((column) => html("td", {}, cellsOf(column))));
}

// Returns a row with a group's mean and standard deviation. As in `table --group-by`, a training run counts once, by
// its last checkpoint, and copies count once.
function groupRow(name, rows, columns, view) {
  const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;
  const counts = ({ result }) => isScored(result) && (view.group === "step" || !result.isEarlierCheckpoint);
  const summary = (column) => {
    const cells = rows.flatMap((row) => row.cells.filter((cell) => cell.column === column && cell.new != null && counts(cell)));
    const distinct = [...Map.groupBy(cells, ({ result }) => result.answersOf).values()].map(([cell]) => cell);
    const runs = Map.groupBy(distinct, ({ result }) => result.run);
    const values = [...runs.values()].map((runCells) => mean(runCells.map((cell) => valueOf(cell, spaceOf(view)))));
    if (!values.length) return "";
    const centre = mean(values);
    const sd = Math.sqrt(values.reduce((sum, value) => sum + (value - centre) ** 2, 0) / (values.length - 1));
    const spread = values.length > 1 ? ` ± ${formatScore(column, sd, centre)}` : "";
    return [formatScore(column, centre) + spread, html("small", {}, `mean${spread && " ± sd"} of ${count(values.length, "run")}`)];
  };
  const hasSuspect = rows.some((row) => row.results.some((result) => result.flags.includes("suspect")));
  return html("tr", { class: "group" },
    html("th", { scope: "rowgroup" }, name, " ", hasSuspect && html("mark", {}, "has a suspect result")),
    columns.map((column) => html("td", {}, summary(column))));
}

// Returns a column's heading, which sorts the table when clicked. A printout gets plain text, because browsers do not
// repeat a button on later pages.
function headerCell(column, isFirst, view, isForPaper) {
  const sort = view.sort || (isFirst && column.key);
  const isBestFirst = sort === column.key;
  const isSorted = isBestFirst || sort === `-${column.key}`;
  const order = isSorted && (isBestFirst === column.lowerIsBetter ? "ascending" : "descending");
  const click = () => address.go({ sort: isBestFirst ? `-${column.key}` : column.key });
  const name = column.name.replace(`${column.table} `, "").replaceAll("/", "/\u200b");
  return html("th", { "aria-sort": order },
    isForPaper ? name : html("button", { id: `column-${column.index}`, click }, name),
    html("small", {}, unitOf(column, spaceOf(view))));
}

// Splits results into groups that share no column, such as the runs on two benchmarks. Each group gets its own table.
function splitIntoTables(results) {
  let tables = [];
  for (const members of Map.groupBy(results, (result) => result.trainingRun).values()) {
    const columns = members.flatMap((result) => result.cells.map((cell) => cell.column));
    const joined = tables.filter((table) => columns.some((column) => table.columns.has(column)));
    const table = joined[0] ?? { columns: new Set(), results: [] };
    for (const other of [{ columns, results: members }, ...joined.slice(1)]) {
      for (const column of other.columns) table.columns.add(column);
      table.results.push(...other.results);
    }
    tables = [...tables.filter((other) => !joined.includes(other)), table];
  }
  const firstColumn = (table) => Math.min(...[...table.columns].map((column) => column.index));
  const scored = tables.filter((table) => table.columns.size).sort((a, b) => firstColumn(a) - firstColumn(b));
  const unscored = tables.filter((table) => !table.columns.size).flatMap((table) => table.results);
  return [...scored.slice(0, -1).map((table) => table.results), [...(scored.at(-1)?.results ?? []), ...unscored]];
}

// Returns the table of `results` with up to `rowLimit` rows. For a printout, a wide table is split into several.
function runsTable(results, view, isForPaper, rowLimit) {
  const used = new Set(results.flatMap((result) => result.cells.map((cell) => cell.column)));
  const columns = data.columns.filter((column) => used.has(column));
  const field = data.fields.indexOf(view.group);
  const groupOf = (result) => (field < 0 ? "" : (result.fields[field] ?? `no ${view.group}`));
  const groups = [...Map.groupBy(results, groupOf)].sort(([a], [b]) => byName(a, b));
  const maxRows = view.all ? Infinity : Math.ceil(rowLimit / groups.length);
  const sorted = groups.map(([group, members]) => {
    const rows = sortedRows(members, columns, view);
    return { group, rows, listed: foldCopies(foldCheckpoints(rows)) };
  });
  const table = (part) => {
    const headers = part.map((column) => headerCell(column, column === columns[0], view, isForPaper));
    const bodies = sorted.map(({ group, rows, listed }) =>
      html("tbody", {},
        field >= 0 && groupRow(group, rows, part, view),
        listed.slice(0, maxRows).map((row) => rowsOfRun(row, part, view, isForPaper))));
    return scrolling(html("table", { class: "runs" }, html("thead", {}, html("tr", {}, html("th", {}, "Run"), headers)), bodies));
  };
  const partCount = isForPaper ? Math.ceil(columns.length / COLUMNS_ON_PAPER) : 1;
  const width = Math.ceil(columns.length / partCount);
  const parts = [...Map.groupBy(columns, (_, index) => Math.floor(index / width)).values()];
  const hidden = sorted.reduce((sum, { listed }) => sum + Math.max(0, listed.length - maxRows), 0);
  return [
    (parts.length ? parts : [[]]).map(table),
    hidden && html("p", {}, isForPaper
      ? `And ${count(hidden, "more run")}. To print them, choose “everything” at the top of the HTML report.`
      : html("a", { href: address.with({ all: "yes" }) }, `Show ${count(hidden, "more run")}`)),
  ];
}

// Returns the sections of charts below the leaderboard.
function chartsOf(results, space, maxCurves) {
  const cells = Map.groupBy(results.flatMap((result) => result.cells), (cell) => cell.column);
  const slopes = data.columns.map((column) => slopeChart(column, cells.get(column) ?? [], space)).filter(Boolean);
  const kinds = [...Map.groupBy(results.filter((result) => result.aspects), (result) => `${result.benchmark}, ${result.frame}/${result.answers}`)];
  const aspects = kinds.sort(([a], [b]) => byName(a, b)).map(([kind, members]) => aspectChart(kind, members));
  const part = (title, text, charts, kind = "extra") =>
    charts.length && html("section", { class: kind },
      html("h2", {}, title), html("p", { class: "quiet" }, text), html("div", { class: `cards ${kind}` }, charts));
  const curves = curvesOf(results);
  const about = [
    "The corrected score of each checkpoint, with its 95% interval.",
    data.curves.some((curve) => curve.baselines.length) && "A dashed line is a baseline on the same examples.",
    data.curves.some((curve) => curve.gaps.length) && "× marks a checkpoint with no score.",
    curves.length > maxCurves && `The HTML report has ${count(curves.length - maxCurves, "more curve")}.`,
  ];
  return [
    part("Training curves", about.filter(Boolean).join(" "), curves.slice(0, maxCurves), "curves"),
    part("Old to new", "The leaders among the runs above, and the one that led before. Blue lines rose in rank.", slopes),
    part("Accuracy by aspect ratio", "The official accuracy, over all results with the same decoding. " +
      "A wrong frame loses more as images get further from square. A wrong coordinate scale loses the same in every band.", aspects),
  ];
}

// Draws the leaderboard and the charts for the settings in `view`.
function drawOverview(view, isForPaper = false) {
  const results = chosenResults(view);
  const byTable = Map.groupBy(results, (result) => result.table);
  const names = [...new Set([...data.columns.map((column) => column.table), ...byTable.keys()])];
  const filters = [view.find, view.only].filter(Boolean).join(", ");
  const shown = `${new Set(results.map((result) => result.run)).size.toLocaleString("en")} of ${count(runNames.length, "run")}`;
  const tables = names.filter((name) => byTable.has(name)).map((name) => [name, splitIntoTables(byTable.get(name))]);
  const longTables = tables.flatMap(([, parts]) => parts).filter((part) => new Set(part.map((result) => result.trainingRun)).size > 5);
  const rowLimit = isForPaper ? Math.max(5, ROWS_ON_PAPER / Math.max(1, longTables.length)) : FIRST_ROWS;
  byId("tables").replaceChildren(html("div", {},
    html("p", { class: "quiet" }, html("span", { id: "shown", role: "status" }, `${shown}${filters && ` (${filters})`}. `), LEGEND,
      html("span", { class: "for-screen" }, "Tick two runs to compare them.")),
    tables.map(([name, parts]) => html("section", {}, html("h3", {}, name), parts.map((part) => runsTable(part, view, isForPaper, rowLimit))))));
  const maxCurves = isForPaper && !view.all ? CURVES_ON_PAPER : Infinity;
  byId("charts").replaceChildren(html("div", {}, chartsOf(results, spaceOf(view), maxCurves)));
}
