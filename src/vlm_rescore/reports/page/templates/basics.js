// Helpers for every view: the page's data, its address, building elements and formatting scores.

const byId = (id) => document.getElementById(id);
const embedded = (name) => JSON.parse(byId(`data-${name}`).textContent);
const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
const distinct = (values) => [...new Set(values)];
const groupsOf = (values, keyOf) => [...Map.groupBy(values, keyOf).values()];
const sumOf = (values) => values.reduce((sum, value) => sum + value, 0);
const meanOf = (values) => sumOf(values) / values.length;
const joinPresent = (parts, separator) => parts.filter(Boolean).join(separator);

// Returns a function that calls `make` the first time, and returns the same value after that.
function once(make) {
  let value;
  return () => (value ??= make());
}

// Returns a promise of the compressed data that the page holds under `name`.
function unpacked(name) {
  const stream = new Blob([bytesOf(embedded(name))]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

// The data of page/overview.py. A result is one run's answers on one dataset. A column is one metric of the
// leaderboard, and a cell is one result's score in it: `old` as saved, `new` as corrected, and `image` in image space.
const data = embedded("overview");
const byName = new Intl.Collator("en", { numeric: true }).compare;
const runNames = distinct(data.results.map((result) => result.run)).sort(byName);
// A cell arrives with only the index of its result. This links results, columns and cells to each other.
data.results.forEach((result, index) => Object.assign(result, { index, cells: [] }));
for (const [index, column] of data.columns.entries()) {
  column.index = index;
  column.key = `${column.table}: ${column.name}`;
  for (const cell of column.cells) {
    Object.assign(cell, { column, result: data.results[cell.result] });
    cell.result.cells.push(cell);
  }
}

// Every choice that the reader makes is kept in the address, so that Back and shared links work. Those
// choices, as `read` returns them, are called the `view`. An empty value removes a choice.
const address = {
  read: () => Object.fromEntries(new URLSearchParams(location.hash.slice(1))),
  with(changes) {
    const entries = Object.entries({ ...this.read(), ...changes }).filter(([, value]) => value);
    return `#${new URLSearchParams(entries)}`;
  },
  go(changes) {
    location.hash = this.with(changes);
  },
};

// A space is a way of scoring: "official" by the benchmark's protocol, or "image" on the original image.
const spaceOf = (view) => (data.spaces.includes(view.space) ? view.space : "official");
const scoreIn = (cell, space) => (space === "image" ? (cell.image ?? cell.new) : cell.new);
const showsImageSpace = (cells, space) => space === "image" && cells.some((cell) => cell.image != null);
const oldRank = (cell, space) => cell.ranks[space][0];
const newRank = (cell, space) => cell.ranks[space][1];
const isScored = (result) => result.state === "scored";
const isSuspect = (result) => result.flags.includes("suspect");
const resultsOf = (run) => data.results.filter((result) => result.run === run);
const cellsOf = (results) => results.flatMap((result) => result.cells);
const flagsOf = (results) => distinct(results.flatMap((result) => result.flags));

// Sets an element's attributes and listeners, and appends its children. Strings become text nodes, so a name or an
// answer is never read as markup. Lists of children are flattened, and a falsy child is left out, as is an attribute
// that is false or missing. So `condition && child` adds a child only if the condition holds.
function fillElement(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => fillElement(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const quietText = (...children) => html("p", { class: "quiet" }, children);
const flagBadges = (results) => flagsOf(results).map((flag) => html("mark", {}, flag));
const shortNames = new Map(data.results.map((result) => [result.run, result.shortName]));
const shortened = (run) => shortNames.get(run) ?? run;
const runLink = (run, text = shortened(run)) =>
  html("a", { class: "name", href: `#${new URLSearchParams({ run })}`, title: run }, text);
const command = (text) =>
  html("div", { class: "command" }, html("code", {}, text), html("button", { class: "copy for-screen" }, "Copy"));
const option = (value, text = value) => html("option", { value }, text);
const scrolling = (table) => html("div", { class: "scroll", tabindex: 0 }, table);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Returns a scrollable table whose first column holds the row headings. `headers` may be null.
function plainTable(headers, rows, attributes = {}) {
  const row = ([name, ...cells]) =>
    html("tr", {}, html("th", { scope: "row" }, name), cells.map((cell) => html("td", {}, cell)));
  const head = headers && html("thead", {}, html("tr", {}, headers.map((header) => html("th", {}, header))));
  return scrolling(html("table", attributes, head, html("tbody", {}, rows.map(row))));
}

// Returns a format that rounds half to even, as Python does, so that the digits match the command line's.
function decimalFormat(digits) {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, useGrouping: false };
  return new Intl.NumberFormat("en", { ...options, roundingMode: "halfEven", signDisplay: "negative" });
}

const TWO_DECIMALS = decimalFormat(2);
const THREE_DECIMALS = decimalFormat(3);

// Formats a score as the command line does, with a fraction in percent. `size` is a typical value of the metric, and
// sets the number of decimals.
function formatScore(column, value, size = value) {
  if (value == null) return "-";
  const format = !column.isFraction && Math.abs(size) < 2 ? THREE_DECIMALS : TWO_DECIMALS;
  const shown = column.isFraction ? 100 * value : value;
  // Python rounds a float's exact decimal expansion, whereas `format` would round its shortest spelling.
  return format.format(shown.toFixed(40));
}

// Formats a difference with its sign.
function formatSigned(column, value, size) {
  const text = formatScore(column, value, size);
  return text.startsWith("-") ? text : `+${text}`;
}

// Returns the text under a column's name, such as "accuracy, %", without what the name already says.
function unitOf(column, space) {
  const parts = [
    column.measure,
    column.isFraction && "%",
    column.lowerIsBetter && "lower is better",
    showsImageSpace(column.cells, space) && "image space",
  ];
  return parts.filter((part) => part && !column.name.endsWith(part)).join(", ");
}
