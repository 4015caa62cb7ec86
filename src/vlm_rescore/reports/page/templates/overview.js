// The tables of runs, and the charts of the runs that they show.

const FIRST_ROWS = 200;
const [COLUMNS_ON_PAPER, ROWS_ON_PAPER, CURVES_ON_PAPER] = [7, 20, 18];
const LEGEND =
  "Each cell has the score and its rank, then the saved score → the corrected one, and the change. A training run is ranked " +
  `by its last checkpoint, and copies count once. *: p < 0.05 ${data.correction}. `;

function fillControls() {
  const marks = [...new Set(data.results.flatMap((result) => result.marks))].map((mark) => option(mark));
  const values = data.fields.map((field, place) => {
    const known = [...new Set(data.results.map((result) => result.fields[place]))].filter((value) => value != null);
    return html("optgroup", { label: field }, known.sort(byName).map((value) => option(`${field}=${value}`)));
  });
  const columns = data.columns.flatMap(({ key, name }) => [option(key, name), option(`-${key}`, `${name}, worst first`)]);
  byId("only").append(option("", "all results"), ...marks, ...values);
  byId("group").append(option("", "nothing"), ...data.fields.map((field) => option(field)));
  byId("sort").append(option("", "the first column"), option("name"), option("change", "changed most"), ...columns);
}

// As on the command line: a full or a short name if it is one, else a glob, else a part.
function runsNamed(pattern) {
  if (runNames.includes(pattern)) return [pattern];
  const named = runNames.filter((name) => shortened(name) === pattern);
  if (named.length) return named;
  const glob = globExpression(pattern);
  const matching = glob ? runNames.filter((name) => glob.test(name)) : [];
  const hasPart = (name) => [name, shortened(name)].some((each) => each.toLowerCase().includes(pattern.toLowerCase()));
  const ofTrainingRun = data.curves.filter((curve) => curve.name === pattern).map((curve) => curve.trainingRun);
  const checkpoints = data.results.filter((result) => ofTrainingRun.includes(result.trainingRun)).map((result) => result.run);
  return [matching, runNames.filter(hasPart), checkpoints].find((runs) => runs.length) ?? [];
}

// Undefined for a pattern that is no glob, or has a range such as [9-0].
function globExpression(pattern) {
  const translated = (mark, not, members) =>
    members ? `[${not && "^"}${members.replace(/[\\^[]/g, "\\$&")}]` : ({ "*": ".*", "?": "." }[mark] ?? `\\${mark}`);
  const source = pattern.replace(/\*+/g, "*").replace(/\[(!?)([^\]]+)\]|[$()*+.?[\\\]^{|}]/g, translated);
  try {
    return /[*?[]/.test(pattern) ? new RegExp(`^${source}$`, "i") : undefined;
  } catch {
    return undefined;
  }
}

function chosenResults(view) {
  const runs = new Set(runsNamed((view.find ?? "").trim()));
  const traits = (result) => [...result.marks, ...data.fields.map((field, place) => `${field}=${result.fields[place]}`)];
  return data.results.filter((result) => runs.has(result.run) && (!view.only || traits(result).includes(view.only)));
}

// A row is a run, with the results of it that were chosen. What has no current figure comes last.
function sortedRows(results, columns, view) {
  const column = columns.find(({ key }) => [key, `-${key}`].includes(view.sort)) ?? columns[0];
  const sign = column?.lowerIsBetter === (view.sort === `-${column?.key}`) ? 1 : -1;
  const weigh = (cell) => {
    if (view.sort === "name" || !isScored(cell.result) || cell.new == null) return -Infinity;
    if (view.sort === "change") return Math.abs(cell.new - (cell.old ?? cell.new));
    return cell.column === column ? sign * valueOf(cell, spaceOf(view)) : -Infinity;
  };
  const rows = [...Map.groupBy(results, (result) => result.run)].map(([run, own]) => {
    const cells = own.flatMap((result) => result.cells);
    return { run, results: own, cells, weight: Math.max(...cells.map(weigh)) };
  });
  return rows.sort((a, b) => b.weight - a.weight || byName(a.run, b.run));
}

function figureCell(cell, space) {
  const { column } = cell;
  const [was, rank] = cell.ranks[space];
  const before = was && was !== rank && column.hasOld ? `, was\u00a0#${was}` : "";
  const change = cell.old != null && cell.new != null && signed(column, cell.new - cell.old, cell.new);
  const oldToNew = `${figure(column, cell.old, cell.new)}\u00a0→\u00a0${figure(column, cell.new)}`;
  return html("div", { class: !isScored(cell.result) && "stale" },
    html("b", {}, figure(column, valueOf(cell, space))),
    html("span", { class: rank === 1 ? "rank first" : "rank" }, rank ? `\u00a0#${rank}` : !cell.result.isEarlierCheckpoint && " unranked"),
    column.hasOld && change && html("small", {}, `${oldToNew} ${change}${cell.isSignificant ? "*" : ""}`, html("span", { class: "extra" }, before)),
    cell.which && html("small", {}, cell.which));
}

// A training run stands where its last checkpoint ranks, and has the earlier ones folded under it.
function withCheckpointsUnder(rows) {
  const stepOf = (row) => row.results[0].step ?? Number.MAX_SAFE_INTEGER;
  const isRanked = (row) => row.results.some((result) => isScored(result) && !result.isEarlierCheckpoint);
  const under = new Map();
  for (const own of Map.groupBy(rows, (row) => row.results[0].trainingRun).values()) {
    const latestFirst = own.toSorted((a, b) => stepOf(b) - stepOf(a));
    const listed = latestFirst.some(isRanked) ? latestFirst.filter(isRanked) : latestFirst.slice(0, 1);
    for (const row of listed) under.set(row, row === listed[0] ? latestFirst.filter((each) => !listed.includes(each)) : []);
  }
  return rows.filter((row) => under.has(row)).map((row) => ({ ...row, earlier: under.get(row), copies: [] }));
}

// A run that only repeats another's answers is folded under that one.
function withCopiesUnder(rows) {
  const byRun = new Map(rows.map((row) => [row.run, row]));
  return rows.filter((row) => {
    const originals = new Set(row.results.map((result) => byRun.get(data.results[result.copyOf]?.run)));
    const [original] = originals;
    if (originals.size > 1 || !original || original === row || row.earlier.length) return true;
    original.copies.push(row);
    return false;
  });
}

const unfolded = new Set();

function rowsOfRun(row, columns, view, isForPaper) {
  const stepLink = ({ run, results: [{ step }] }) => runLink(run, step == null ? "final" : `step ${step}`);
  const fold = (rows, name, text) => {
    if (!rows.length) return { rows };
    const [key, folded] = [`${text} ${row.run}`, rows.map((each) => runRow(each, columns, view, name(each)))];
    const toggle = html("button", { class: "fold" }, text);
    function show(isOpen) {
      for (const each of folded) Object.assign(each, { className: "checkpoint", hidden: !isOpen });
      toggle.ariaExpanded = isOpen;
    }
    toggle.addEventListener("click", () => {
      if (!unfolded.delete(key)) unfolded.add(key);
      show(unfolded.has(key));
    });
    show((isForPaper && view.all) || unfolded.has(key));
    return { rows: folded, toggle };
  };
  const isLater = (other) => (other.results[0].step ?? Infinity) > (row.results[0].step ?? Infinity);
  const folds = [
    fold(row.earlier, stepLink, count(row.earlier.length, `${row.earlier.some(isLater) ? "other" : "earlier"} checkpoint`)),
    fold(row.copies, ({ run }) => runLink(run), `${count(row.copies.length, "run")} with the same answers`),
  ];
  const marked = row.earlier.filter(isLater).flatMap((each) => each.results).filter((result) => !isScored(result));
  const later = marked.length && html("mark", {}, `a later step is ${marked[0].state}`);
  return [runRow(row, columns, view, runLink(row.run), [later, ...folds.map((each) => each.toggle)]), folds.map((each) => each.rows)];
}

function runRow({ run, results, cells }, columns, view, name, toggle) {
  const pick = ({ target }) => {
    const { baseline } = address.read();
    address.go(!target.checked ? { baseline: "" } : baseline ? { run } : { baseline: run });
  };
  const tick = { type: "checkbox", "aria-label": `Compare ${run}`, value: run, checked: view.baseline === run, change: pick };
  const cellsOf = (column) => cells.filter((cell) => cell.column === column).map((cell) => figureCell(cell, spaceOf(view)));
  const framesOf = (own) => [...new Set(own.map((result) => result.frame))].filter(Boolean).join(", ");
  const frames = data.fields.includes("frame") && html("small", { class: "extra" }, framesOf(results));
  return html("tr", {},
    html("th", { scope: "row" }, results.some(isScored) && html("input", tick), name, " ", frames, " ", marksOf(results), toggle),
    columns.map((column) => html("td", {}, cellsOf(column))));
}

// As `table --group-by` has it: a run counts once, by its last checkpoint, and so do copies.
function groupRow(name, rows, columns, view) {
  const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;
  const counts = ({ result }) => isScored(result) && (view.group === "step" || !result.isEarlierCheckpoint);
  const summary = (column) => {
    const cells = rows.flatMap((row) => row.cells.filter((cell) => cell.column === column && cell.new != null && counts(cell)));
    const distinct = [...Map.groupBy(cells, ({ result }) => result.answersOf).values()].map(([cell]) => cell);
    const runs = Map.groupBy(distinct, ({ result }) => result.run);
    const values = [...runs.values()].map((own) => mean(own.map((cell) => valueOf(cell, spaceOf(view)))));
    if (!values.length) return "";
    const centre = mean(values);
    const sd = Math.sqrt(values.reduce((sum, value) => sum + (value - centre) ** 2, 0) / (values.length - 1));
    const spread = values.length > 1 ? ` ± ${figure(column, sd, centre)}` : "";
    return [figure(column, centre) + spread, html("small", {}, `mean${spread && " ± sd"} of ${count(values.length, "run")}`)];
  };
  const hasSuspect = rows.some((row) => row.results.some((result) => result.marks.includes("suspect")));
  return html("tr", { class: "group" },
    html("th", { scope: "rowgroup" }, name, " ", hasSuspect && html("mark", {}, "has a suspect result")),
    columns.map((column) => html("td", {}, summary(column))));
}

// A button is not repeated on later pages, so paper gets the bare name.
function headerCell(column, isFirst, view, isForPaper) {
  const sort = view.sort || (isFirst && column.key);
  const isBestFirst = sort === column.key;
  const order = (isBestFirst || sort === `-${column.key}`) && (isBestFirst === column.lowerIsBetter ? "ascending" : "descending");
  const click = () => address.go({ sort: isBestFirst ? `-${column.key}` : column.key });
  const name = column.name.replace(`${column.table} `, "").replaceAll("/", "/\u200b");
  return html("th", { "aria-sort": order },
    isForPaper ? name : html("button", { id: `column-${column.place}`, click }, name),
    html("small", {}, unitOf(column, spaceOf(view))));
}

// Runs that share no column with each other, such as those on two benchmarks, get tables of their own.
function withColumnsInCommon(results) {
  let tables = [];
  for (const own of Map.groupBy(results, (result) => result.trainingRun).values()) {
    const columns = own.flatMap((result) => result.cells.map((cell) => cell.column));
    const joined = tables.filter((table) => columns.some((column) => table.columns.has(column)));
    const table = joined[0] ?? { columns: new Set(), results: [] };
    for (const other of [{ columns, results: own }, ...joined.slice(1)]) {
      for (const column of other.columns) table.columns.add(column);
      table.results.push(...other.results);
    }
    tables = [...tables.filter((other) => !joined.includes(other)), table];
  }
  const firstColumn = (table) => Math.min(...[...table.columns].map((column) => column.place));
  const scored = tables.filter((table) => table.columns.size).sort((a, b) => firstColumn(a) - firstColumn(b));
  const unscored = tables.filter((table) => !table.columns.size).flatMap((table) => table.results);
  return [...scored.slice(0, -1).map((table) => table.results), [...(scored.at(-1)?.results ?? []), ...unscored]];
}

function runsTable(results, view, isForPaper, room) {
  const used = new Set(results.flatMap((result) => result.cells.map((cell) => cell.column)));
  const columns = data.columns.filter((column) => used.has(column));
  const field = data.fields.indexOf(view.group);
  const groupOf = (result) => (field < 0 ? "" : (result.fields[field] ?? `no ${view.group}`));
  const groups = [...Map.groupBy(results, groupOf)].sort(([a], [b]) => byName(a, b));
  const most = view.all ? Infinity : Math.ceil(room / groups.length);
  const sorted = groups.map(([group, own]) => {
    const rows = sortedRows(own, columns, view);
    return { group, rows, listed: withCopiesUnder(withCheckpointsUnder(rows)) };
  });
  const table = (part) => {
    const headers = part.map((column) => headerCell(column, column === columns[0], view, isForPaper));
    const bodies = sorted.map(({ group, rows, listed }) =>
      html("tbody", {},
        field >= 0 && groupRow(group, rows, part, view),
        listed.slice(0, most).map((row) => rowsOfRun(row, part, view, isForPaper))));
    return scrolling(html("table", { class: "runs" }, html("thead", {}, html("tr", {}, html("th", {}, "Run"), headers)), bodies));
  };
  const width = isForPaper ? Math.ceil(columns.length / Math.ceil(columns.length / COLUMNS_ON_PAPER)) : columns.length;
  const parts = [...Map.groupBy(columns, (_, place) => Math.floor(place / width)).values()];
  const hidden = sorted.reduce((sum, { listed }) => sum + Math.max(0, listed.length - most), 0);
  return [
    (parts.length ? parts : [[]]).map(table),
    hidden && html("p", {}, isForPaper
      ? `And ${count(hidden, "more run")}. To print them, choose “everything” at the top of the HTML report.`
      : html("a", { href: address.with({ all: "yes" }) }, `Show ${count(hidden, "more run")}`)),
  ];
}

function chartsOf(results, space, mostCurves) {
  const cells = Map.groupBy(results.flatMap((result) => result.cells), (cell) => cell.column);
  const slopes = data.columns.map((column) => slopeChart(column, cells.get(column) ?? [], space)).filter(Boolean);
  const kinds = [...Map.groupBy(results.filter((result) => result.aspects), (result) => `${result.benchmark}, ${result.frame}/${result.answers}`)];
  const aspects = kinds.sort(([a], [b]) => byName(a, b)).map(([kind, own]) => aspectChart(kind, own));
  const part = (title, text, charts, kind = "extra") =>
    charts.length && html("section", { class: kind },
      html("h2", {}, title), html("p", { class: "quiet" }, text), html("div", { class: `cards ${kind}` }, charts));
  const curves = curvesOf(results);
  const about = [
    "The corrected score of each checkpoint, with its 95% interval.",
    data.curves.some((curve) => curve.baselines.length) && "A dashed line is a baseline on the same examples.",
    data.curves.some((curve) => curve.gaps.length) && "× marks a checkpoint with no score.",
    curves.length > mostCurves && `The HTML report has ${count(curves.length - mostCurves, "more curve")}.`,
  ];
  return [
    part("Training curves", about.filter(Boolean).join(" "), curves.slice(0, mostCurves), "curves"),
    part("Old to new", "The leaders among the runs above, and the one that led before. Blue lines rose in rank.", slopes),
    part("Accuracy by aspect ratio", "The official accuracy, over all results with the same decoding. " +
      "A wrong frame loses more as images get further from square. A wrong coordinate scale loses the same in every band.", aspects),
  ];
}

function drawOverview(view, isForPaper = false) {
  const results = chosenResults(view);
  const byTable = Map.groupBy(results, (result) => result.table);
  const names = [...new Set([...data.columns.map((column) => column.table), ...byTable.keys()])];
  const filters = [view.find, view.only].filter(Boolean).join(", ");
  const shown = `${new Set(results.map((result) => result.run)).size.toLocaleString("en")} of ${count(runNames.length, "run")}`;
  const tables = names.filter((name) => byTable.has(name)).map((name) => [name, withColumnsInCommon(byTable.get(name))]);
  const long = tables.flatMap(([, own]) => own).filter((part) => new Set(part.map((result) => result.trainingRun)).size > 5);
  const room = isForPaper ? Math.max(5, ROWS_ON_PAPER / Math.max(1, long.length)) : FIRST_ROWS;
  byId("tables").replaceChildren(html("div", {},
    html("p", { class: "quiet" }, html("span", { id: "shown", role: "status" }, `${shown}${filters && ` (${filters})`}. `), LEGEND,
      html("span", { class: "for-screen" }, "Tick two runs to compare them.")),
    tables.map(([name, own]) => html("section", {}, html("h3", {}, name), own.map((part) => runsTable(part, view, isForPaper, room))))));
  const mostCurves = isForPaper && !view.all ? CURVES_ON_PAPER : Infinity;
  byId("charts").replaceChildren(html("div", {}, chartsOf(results, spaceOf(view), mostCurves)));
}
