// Draws the leaderboard, and the charts of the runs that it shows.

const FIRST_ROWS = 200;
const COLUMNS_ON_PAPER = 7;
const ROWS_ON_PAPER = 20;
const MIN_ROWS_ON_PAPER = 5;
const CURVES_ON_PAPER = 18;
const NO_BREAK_SPACE = "\u00a0";
const ZERO_WIDTH_SPACE = "\u200b";
// In a printout of the main parts, the style sheet hides the elements of this class.
const EXTRA = "extra";
const LEGEND =
  "Each cell has the score and its rank, then the saved score → the corrected one, and the change. A training run " +
  `is ranked by its last checkpoint, and copies count once. *: p < 0.05 ${data.correction}. `;

// Returns the value of `view.sort` that sorts by a column with the worst score first. For the best first, it is `key`.
const worstFirstKey = (column) => `-${column.key}`;

// Fills the menus that filter, group and sort the leaderboard. A field is a property of results, such as a config key.
function fillControls() {
  const flags = flagsOf(data.results).map((flag) => option(flag));
  const fieldValues = data.fields.map((field, index) => {
    const values = distinct(data.results.map((result) => result.fields[index])).filter((value) => value != null);
    return html("optgroup", { label: field }, values.sort(byName).map((value) => option(`${field}=${value}`)));
  });
  const columns = data.columns.flatMap((column) => [
    option(column.key, column.name),
    option(worstFirstKey(column), `${column.name}, worst first`),
  ]);
  byId("only").append(option("", "all results"), ...flags, ...fieldValues);
  byId("group").append(option("", "nothing"), ...data.fields.map((field) => option(field)));
  byId("sort").append(option("", "the first column"), option("name"), option("change", "changed most"), ...columns);
}

// Returns the runs that a search matches, as on the command line: a full or short name, or else a glob, or else part of
// a name, or else the name of a training curve, which matches all its checkpoints.
function runsNamed(pattern) {
  if (runNames.includes(pattern)) return [pattern];
  const byShortName = runNames.filter((name) => shortened(name) === pattern);
  if (byShortName.length) return byShortName;
  const glob = globExpression(pattern);
  const byGlob = glob ? runNames.filter((name) => glob.test(name)) : [];
  if (byGlob.length) return byGlob;
  const hasPattern = (name) => name.toLowerCase().includes(pattern.toLowerCase());
  const byPart = runNames.filter((name) => hasPattern(name) || hasPattern(shortened(name)));
  if (byPart.length) return byPart;
  const trainingRuns = data.curves.filter((curve) => curve.name === pattern).map((curve) => curve.trainingRun);
  return data.results.filter((result) => trainingRuns.includes(result.trainingRun)).map((result) => result.run);
}

// Returns a glob as a regular expression that ignores case, or undefined if the pattern is not a glob or has an invalid
// range such as [9-0].
function globExpression(pattern) {
  const hasWildcard = /[*?[]/.test(pattern);
  if (!hasWildcard) return undefined;
  // This matches a set, such as [a-c] or [!a-c], or else one character that is special in a regular expression.
  const setOrSpecial = /\[(!?)([^\]]+)\]|[$()*+.?[\\\]^{|}]/g;
  const translate = (token, negation, setMembers) => {
    if (setMembers) {
      const escapedMembers = setMembers.replace(/[\\^[]/g, "\\$&");
      return negation ? `[^${escapedMembers}]` : `[${escapedMembers}]`;
    }
    if (token === "*") return ".*";
    if (token === "?") return ".";
    return `\\${token}`;
  };
  const withSingleStars = pattern.replace(/\*+/g, "*");
  try {
    return new RegExp(`^${withSingleStars.replace(setOrSpecial, translate)}$`, "i");
  } catch {
    return undefined;
  }
}

// Returns the results that pass the search (`view.find`) and the filter (`view.only`), a flag or "field=value".
function chosenResults(view) {
  const runs = new Set(runsNamed((view.find ?? "").trim()));
  const passesFilter = (result) =>
    !view.only ||
    result.flags.includes(view.only) ||
    data.fields.some((field, index) => `${field}=${result.fields[index]}` === view.only);
  return data.results.filter((result) => runs.has(result.run) && passesFilter(result));
}

// Groups results into one row for each run, and sorts the rows as `view.sort` says: by name, by the largest change of a
// score, or by a column, which by default is the first. Runs with no current score come last, and names break ties.
function sortedRows(results, columns, view) {
  const sortColumn = columns.find((column) => [column.key, worstFirstKey(column)].includes(view.sort)) ?? columns[0];
  const isWorstFirst = sortColumn !== undefined && view.sort === worstFirstKey(sortColumn);
  const isHighestFirst = sortColumn?.lowerIsBetter ? isWorstFirst : !isWorstFirst;
  // The row that has the cell with the highest priority comes first.
  const priorityOf = (cell) => {
    if (view.sort === "name" || !isScored(cell.result) || cell.new == null) return -Infinity;
    if (view.sort === "change") return cell.old == null ? 0 : Math.abs(cell.new - cell.old);
    if (cell.column !== sortColumn) return -Infinity;
    const score = scoreIn(cell, spaceOf(view));
    return isHighestFirst ? score : -score;
  };
  const rows = [...Map.groupBy(results, (result) => result.run)].map(([run, runResults]) => {
    const cells = cellsOf(runResults);
    return { run, results: runResults, cells, priority: Math.max(...cells.map(priorityOf)) };
  });
  return rows.sort((a, b) => b.priority - a.priority || byName(a.run, b.run));
}

// Returns the line "old → new change" of a cell, with a star if the change is significant, and the old rank if that
// differs. Returns null unless the cell has both scores.
function changeLine(cell, space) {
  const { column } = cell;
  if (!column.hasOld || cell.old == null || cell.new == null) return null;
  const oldToNew = [formatScore(column, cell.old, cell.new), "→", formatScore(column, cell.new)].join(NO_BREAK_SPACE);
  const change = formatSigned(column, cell.new - cell.old, cell.new) + (cell.isSignificant ? "*" : "");
  const was = oldRank(cell, space);
  const formerRank = was && was !== newRank(cell, space) ? `, was${NO_BREAK_SPACE}#${was}` : "";
  return html("small", {}, `${oldToNew} ${change}`, html("span", { class: EXTRA }, formerRank));
}

// Returns a score with its rank, and below it the change from the old score. `variant` tells apart a run's several
// results in one column. Only a training run's last checkpoint is ranked, so the others are not marked as unranked.
function scoreCell(cell, space) {
  const rank = newRank(cell, space);
  const withoutRank = cell.result.isEarlierCheckpoint ? "" : " unranked";
  return html("div", { class: !isScored(cell.result) && "stale" },
    html("b", {}, formatScore(cell.column, scoreIn(cell, space))),
    html("span", { class: rank === 1 ? "rank first" : "rank" }, rank ? `${NO_BREAK_SPACE}#${rank}` : withoutRank),
    changeLine(cell, space),
    cell.variant && html("small", {}, cell.variant));
}

// Returns the training step of a row's run. The final model has none, and counts as later than every checkpoint.
const stepOf = (row) => row.results[0].step ?? Number.MAX_SAFE_INTEGER;

// Returns the rows that stay in view, in their order: of each training run, the checkpoints that have a ranked result,
// or else the last one. The latest of those gets the rest in `otherCheckpoints`. Each gets an empty list of `copies`.
function foldCheckpoints(rows) {
  const isRanked = (row) => row.results.some((result) => isScored(result) && !result.isEarlierCheckpoint);
  const foldedUnder = new Map();
  for (const checkpoints of groupsOf(rows, (row) => row.results[0].trainingRun)) {
    const latestFirst = checkpoints.toSorted((a, b) => stepOf(b) - stepOf(a));
    const listed = latestFirst.some(isRanked) ? latestFirst.filter(isRanked) : latestFirst.slice(0, 1);
    for (const row of listed) foldedUnder.set(row, []);
    foldedUnder.set(listed[0], latestFirst.filter((row) => !listed.includes(row)));
  }
  const listedRows = rows.filter((row) => foldedUnder.has(row));
  return listedRows.map((row) => ({ ...row, otherCheckpoints: foldedUnder.get(row), copies: [] }));
}

// Moves the row of each run that only copies another's answers into that other row's `copies`, and returns the rest.
// A row that has checkpoints folded under it stays. `copyOf` is the index of the result that a result copies.
function foldCopies(rows) {
  const rowByRun = new Map(rows.map((row) => [row.run, row]));
  const rowCopiedBy = (result) => rowByRun.get(data.results[result.copyOf]?.run);
  const remaining = [];
  for (const row of rows) {
    const original = rowCopiedBy(row.results[0]);
    const isCopy = original && original !== row && row.results.every((result) => rowCopiedBy(result) === original);
    if (isCopy && !row.otherCheckpoints.length) original.copies.push(row);
    else remaining.push(row);
  }
  return remaining;
}

// The folds that the reader has opened. They stay open when the tables are redrawn.
const unfolded = new Set();

// Returns a button that shows and hides `tableRows`, which are folded under the row of `run`, or null if there are
// none. They start hidden, unless the reader opened them before or `startsOpen` is set.
function foldButton(text, run, tableRows, startsOpen) {
  if (!tableRows.length) return null;
  const key = `${text} ${run}`;
  const button = html("button", { class: "fold" }, text);
  function setOpen(isOpen) {
    for (const tableRow of tableRows) Object.assign(tableRow, { className: "checkpoint", hidden: !isOpen });
    button.ariaExpanded = isOpen;
  }
  button.addEventListener("click", () => {
    if (unfolded.has(key)) unfolded.delete(key);
    else unfolded.add(key);
    setOpen(unfolded.has(key));
  });
  setOpen(startsOpen || unfolded.has(key));
  return button;
}

// Returns a run's table row, followed by the foldable rows of its other checkpoints and its copies. The run's row is
// marked if a later checkpoint has no current score.
function rowsOfRun(row, columns, view, isForPaper) {
  const checkpointRows = row.otherCheckpoints.map((checkpoint) => {
    const { step } = checkpoint.results[0];
    return runRow(checkpoint, columns, view, runLink(checkpoint.run, step == null ? "final" : `step ${step}`));
  });
  const copyRows = row.copies.map((copy) => runRow(copy, columns, view, runLink(copy.run)));
  const later = row.otherCheckpoints.filter((checkpoint) => stepOf(checkpoint) > stepOf(row));
  const laterUnscored = later.flatMap((checkpoint) => checkpoint.results).find((result) => !isScored(result));
  const checkpointsText = count(checkpointRows.length, later.length ? "other checkpoint" : "earlier checkpoint");
  const printsEverything = isForPaper && view.all;
  const afterName = [
    laterUnscored && html("mark", {}, `a later step is ${laterUnscored.state}`),
    foldButton(checkpointsText, row.run, checkpointRows, printsEverything),
    foldButton(`${count(copyRows.length, "run")} with the same answers`, row.run, copyRows, printsEverything),
  ];
  return [runRow(row, columns, view, runLink(row.run), afterName), checkpointRows, copyRows];
}

// Returns the checkbox that picks a run for a comparison. The first run ticked is the baseline, and ticking a second
// opens the comparison.
function compareCheckbox(run, view) {
  const change = ({ target }) => {
    if (!target.checked) address.go({ baseline: "" });
    else if (address.read().baseline) address.go({ run });
    else address.go({ baseline: run });
  };
  const checked = view.baseline === run;
  return html("input", { type: "checkbox", "aria-label": `Compare ${run}`, value: run, checked, change });
}

// Returns the table row of one run. Its heading has a checkbox, `nameLink`, the coordinate frames of its answers if
// those vary in the report, its flags, and any elements in `afterName`.
function runRow({ run, results, cells }, columns, view, nameLink, afterName) {
  const frames = joinPresent(distinct(results.map((result) => result.frame)), ", ");
  const heading = html("th", { scope: "row" },
    results.some(isScored) && compareCheckbox(run, view), nameLink, " ",
    data.fields.includes("frame") && html("small", { class: EXTRA }, frames), " ",
    flagBadges(results), afterName);
  const scoresIn = (column) =>
    cells.filter((cell) => cell.column === column).map((cell) => scoreCell(cell, spaceOf(view)));
  return html("tr", {}, heading, columns.map((column) => html("td", {}, scoresIn(column))));
}

// Returns one score in `column` for each run of `rows` that counts towards a group's mean. As in `table --group-by`, a
// training run counts by its last checkpoint, unless the groups are steps, and results with the same answers count
// once. A run's several scores are averaged.
function countedScores(rows, column, view) {
  const counts = (result) => isScored(result) && (view.group === "step" || !result.isEarlierCheckpoint);
  const cells = rows.flatMap((row) =>
    row.cells.filter((cell) => cell.column === column && cell.new != null && counts(cell.result)));
  const withoutCopies = groupsOf(cells, (cell) => cell.result.answersOf).map(([first]) => first);
  const cellsByRun = groupsOf(withoutCopies, (cell) => cell.result.run);
  return cellsByRun.map((runCells) => meanOf(runCells.map((cell) => scoreIn(cell, spaceOf(view)))));
}

// Returns the mean of several runs' scores, with their standard deviation if there are two or more, and their number.
function meanAndSpread(column, scores) {
  if (!scores.length) return "";
  const mean = meanOf(scores);
  const runs = count(scores.length, "run");
  if (scores.length === 1) return [formatScore(column, mean), html("small", {}, `mean of ${runs}`)];
  const sd = Math.sqrt(sumOf(scores.map((score) => (score - mean) ** 2)) / (scores.length - 1));
  return [`${formatScore(column, mean)} ± ${formatScore(column, sd, mean)}`, html("small", {}, `mean ± sd of ${runs}`)];
}

// Returns the row that heads a group of runs, with their mean and standard deviation in each column.
function groupRow(name, rows, columns, view) {
  const hasSuspect = rows.some((row) => row.results.some(isSuspect));
  return html("tr", { class: "group" },
    html("th", { scope: "rowgroup" }, name, " ", hasSuspect && html("mark", {}, "has a suspect result")),
    columns.map((column) => html("td", {}, meanAndSpread(column, countedScores(rows, column, view)))));
}

// Returns a column's heading, which sorts the table when clicked. The first column is the one sorted by default. A
// printout gets plain text, because browsers do not repeat a button on later pages.
function headerCell(column, view, { isFirst, isForPaper }) {
  const isBestFirst = view.sort ? view.sort === column.key : isFirst;
  const isSorted = isBestFirst || view.sort === worstFirstKey(column);
  const isAscending = column.lowerIsBetter ? isBestFirst : !isBestFirst;
  const order = isAscending ? "ascending" : "descending";
  const click = () => address.go({ sort: isBestFirst ? worstFirstKey(column) : column.key });
  // The name drops the title of its table, and may wrap after a slash.
  const name = column.name.replace(`${column.table} `, "").replaceAll("/", `/${ZERO_WIDTH_SPACE}`);
  return html("th", { "aria-sort": isSorted && order },
    isForPaper ? name : html("button", { id: `column-${column.index}`, click }, name),
    html("small", {}, unitOf(column, spaceOf(view))));
}

// Splits results into lists that share no column, such as the runs on two benchmarks, for a table each. A training run
// stays together. The lists are in the order of their columns, and training runs without any score join the last.
function splitIntoTables(results) {
  let tables = [];
  // Each training run is merged with all the tables so far that share a column with it.
  for (const runResults of groupsOf(results, (result) => result.trainingRun)) {
    const columns = cellsOf(runResults).map((cell) => cell.column);
    const overlapping = tables.filter((table) => columns.some((column) => table.columns.has(column)));
    const [merged = { columns: new Set(), results: [] }, ...absorbed] = overlapping;
    for (const addition of [{ columns, results: runResults }, ...absorbed]) {
      for (const column of addition.columns) merged.columns.add(column);
      merged.results.push(...addition.results);
    }
    tables = [...tables.filter((table) => !overlapping.includes(table)), merged];
  }
  const firstColumn = (table) => Math.min(...[...table.columns].map((column) => column.index));
  const scored = tables.filter((table) => table.columns.size).sort((a, b) => firstColumn(a) - firstColumn(b));
  const unscored = tables.filter((table) => !table.columns.size).flatMap((table) => table.results);
  const lists = scored.map((table) => table.results);
  const lastList = lists.pop() ?? [];
  return [...lists, [...lastList, ...unscored]];
}

// Groups results by the field `view.group`, or into one group if it names none. Each group has its name, all its sorted
// `rows`, and the rows that are `listed` once checkpoints and copies are folded away.
function groupedRows(results, columns, view) {
  const fieldIndex = data.fields.indexOf(view.group);
  const groupName = (result) => (fieldIndex < 0 ? "" : (result.fields[fieldIndex] ?? `no ${view.group}`));
  const groups = [...Map.groupBy(results, groupName)].map(([name, groupResults]) => {
    const rows = sortedRows(groupResults, columns, view);
    return { name, rows, listed: foldCopies(foldCheckpoints(rows)) };
  });
  return groups.sort((a, b) => byName(a.name, b.name));
}

// Splits columns into the fewest lists that each fit the width of a sheet. There is always at least one list.
function splitForPaper(columns) {
  if (!columns.length) return [[]];
  const listCount = Math.ceil(columns.length / COLUMNS_ON_PAPER);
  const columnsPerList = Math.ceil(columns.length / listCount);
  return groupsOf(columns, (_, index) => Math.floor(index / columnsPerList));
}

// Returns the note under a table that leaves out some runs, which says how to see them.
function moreRunsNote(hiddenCount, isForPaper) {
  const more = count(hiddenCount, "more run");
  if (!isForPaper) return html("p", {}, html("a", { href: address.with({ all: "yes" }) }, `Show ${more}`));
  return html("p", {}, `And ${more}. To print them, choose “everything” at the top of the HTML report.`);
}

// Returns the table of `results`. Its groups share `rowLimit` rows equally, unless the reader asked for all rows. For a
// printout, a wide table is split into several.
function runsTable(results, view, isForPaper, rowLimit) {
  const usedColumns = new Set(cellsOf(results).map((cell) => cell.column));
  const columns = data.columns.filter((column) => usedColumns.has(column));
  const groups = groupedRows(results, columns, view);
  const rowsPerGroup = view.all ? Infinity : Math.ceil(rowLimit / groups.length);
  const header = (column) => headerCell(column, view, { isFirst: column === columns[0], isForPaper });
  const tableOf = (shownColumns) => {
    const head = html("thead", {}, html("tr", {}, html("th", {}, "Run"), shownColumns.map(header)));
    const bodies = groups.map(({ name, rows, listed }) =>
      html("tbody", {},
        data.fields.includes(view.group) && groupRow(name, rows, shownColumns, view),
        listed.slice(0, rowsPerGroup).map((row) => rowsOfRun(row, shownColumns, view, isForPaper))));
    return scrolling(html("table", { class: "runs" }, head, bodies));
  };
  const tables = isForPaper ? splitForPaper(columns).map(tableOf) : tableOf(columns);
  const hiddenCount = sumOf(groups.map(({ listed }) => Math.max(0, listed.length - rowsPerGroup)));
  return [tables, hiddenCount > 0 && moreRunsNote(hiddenCount, isForPaper)];
}

// Returns a titled section of charts, or null if there are none.
function chartSection(title, explanation, charts, className) {
  if (!charts.length) return null;
  return html("section", { class: className },
    html("h2", {}, title), quietText(explanation), html("div", { class: `cards ${className}` }, charts));
}

// Returns the section with up to `maxCurves` training curves of `results`.
function curvesSection(results, maxCurves) {
  const charts = curvesOf(results);
  const sentences = [
    "The corrected score of each checkpoint, with its 95% interval.",
    data.curves.some((curve) => curve.baselines.length) && "A dashed line is a baseline on the same examples.",
    data.curves.some((curve) => curve.gaps.length) && "× marks a checkpoint with no score.",
    charts.length > maxCurves && `The HTML report has ${count(charts.length - maxCurves, "more curve")}.`,
  ];
  return chartSection("Training curves", joinPresent(sentences, " "), charts.slice(0, maxCurves), "curves");
}

// Returns the section with a chart of the leaders' old and new scores for each column in which a score changed.
function oldToNewSection(results, space) {
  const cellsByColumn = Map.groupBy(cellsOf(results), (cell) => cell.column);
  const charts = data.columns.map((column) => slopeChart(column, cellsByColumn.get(column) ?? [], space));
  const explanation = "The leaders among the runs above, and the one that led before. Blue lines rose in rank.";
  return chartSection("Old to new", explanation, charts.filter(Boolean), EXTRA);
}

// Returns the section with a chart of accuracy by aspect ratio for each benchmark and decoding (frame/answer format).
function aspectSection(results) {
  const titleOf = (result) => `${result.benchmark}, ${result.frame}/${result.answers}`;
  const resultsByTitle = Map.groupBy(results.filter((result) => result.aspects), titleOf);
  const charts = [...resultsByTitle.keys()].sort(byName).map((title) => aspectChart(title, resultsByTitle.get(title)));
  const explanation =
    "The official accuracy, over all results with the same decoding. A wrong frame loses more as images get further " +
    "from square. A wrong coordinate scale loses the same in every band.";
  return chartSection("Accuracy by aspect ratio", explanation, charts, EXTRA);
}

// Returns the paragraph above the leaderboard, which says how many runs are shown and how to read a cell.
function leaderboardIntroduction(results, view) {
  const runCount = new Set(results.map((result) => result.run)).size;
  const shown = `${runCount.toLocaleString("en")} of ${count(runNames.length, "run")}`;
  const filters = joinPresent([view.find, view.only], ", ");
  return quietText(
    html("span", { id: "shown", role: "status" }, filters ? `${shown} (${filters}). ` : `${shown}. `),
    LEGEND,
    html("span", { class: "for-screen" }, "Tick two runs to compare them."));
}

// Returns how many rows each table may have in a printout, given each table's results. The long tables share
// ROWS_ON_PAPER among them.
function rowLimitOnPaper(tables) {
  const isLong = (results) => new Set(results.map((result) => result.trainingRun)).size > MIN_ROWS_ON_PAPER;
  const longCount = tables.filter(isLong).length;
  return Math.max(MIN_ROWS_ON_PAPER, ROWS_ON_PAPER / Math.max(1, longCount));
}

// Returns a section of the leaderboard for each table title (`result.table`), in the order of the columns. Titles that
// have no column come last.
function leaderboardSections(results, view, isForPaper) {
  const resultsByTitle = Map.groupBy(results, (result) => result.table);
  const sections = distinct([...data.columns.map((column) => column.table), ...resultsByTitle.keys()])
    .filter((title) => resultsByTitle.has(title))
    .map((title) => ({ title, tables: splitIntoTables(resultsByTitle.get(title)) }));
  const rowLimit = isForPaper ? rowLimitOnPaper(sections.flatMap((section) => section.tables)) : FIRST_ROWS;
  const tableOf = (tableResults) => runsTable(tableResults, view, isForPaper, rowLimit);
  return sections.map(({ title, tables }) => html("section", {}, html("h3", {}, title), tables.map(tableOf)));
}

// Draws the leaderboard and the charts for the settings in `view`.
function drawOverview(view, { isForPaper = false } = {}) {
  const results = chosenResults(view);
  byId("tables").replaceChildren(
    html("div", {}, leaderboardIntroduction(results, view), leaderboardSections(results, view, isForPaper)));
  const maxCurves = isForPaper && !view.all ? CURVES_ON_PAPER : Infinity;
  const charts = [curvesSection(results, maxCurves), oldToNewSection(results, spaceOf(view)), aspectSection(results)];
  byId("charts").replaceChildren(html("div", {}, charts));
}
