// Helpers for every view: the page's data, its address, building elements and formatting scores.

const byId = (id) => document.getElementById(id);
const embedded = (name) => JSON.parse(byId(`data-${name}`).textContent);
const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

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

const data = embedded("overview");
const byName = new Intl.Collator("en", { numeric: true }).compare;
const runNames = [...new Set(data.results.map((result) => result.run))].sort(byName);
data.results.forEach((result, index) => Object.assign(result, { index, cells: [] }));
for (const [index, column] of data.columns.entries()) {
  column.index = index;
  column.key = `${column.table}: ${column.name}`;
  for (const cell of column.cells) {
    Object.assign(cell, { column, result: data.results[cell.result] });
    cell.result.cells.push(cell);
  }
}

// Every choice that the reader makes is kept in the address, so that Back and shared links work.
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

const spaceOf = (view) => (data.spaces.includes(view.space) ? view.space : "official");
const valueOf = (cell, space) => (space === "image" ? (cell.image ?? cell.new) : cell.new);
const isScored = (result) => result.state === "scored";

// Sets an element's attributes and listeners, and appends its children. Strings become text nodes, so a name or an
// answer is never read as markup.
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

const flagBadges = (results) => [...new Set(results.flatMap((result) => result.flags))].map((flag) => html("mark", {}, flag));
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

// These round the exact decimal expansion half to even, as Python does, so that the digits match the command line's.
const formats = [2, 3].map((digits) => {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, useGrouping: false };
  return new Intl.NumberFormat("en", { ...options, roundingMode: "halfEven", signDisplay: "negative" });
});

// Formats a score as the command line does. `size` is a typical value of the metric, and sets the number of decimals.
function formatScore(column, value, size = value) {
  if (value == null) return "-";
  const hasThreeDigits = !column.isFraction && Math.abs(size) < 2;
  return formats[Number(hasThreeDigits)].format((column.isFraction ? 100 * value : value).toFixed(40));
}

// Formats a difference with its sign.
function formatSigned(column, value, size) {
  const text = formatScore(column, value, size);
  return text.startsWith("-") ? text : `+${text}`;
}

// Returns the text under a column's name, such as "accuracy, %", without what the name already says.
function unitOf(column, space) {
  const inImage = space === "image" && column.cells.some((cell) => cell.image != null);
  const parts = [column.measure, column.isFraction && "%", column.lowerIsBetter && "lower is better"];
  return [...parts, inImage && "image space"].filter((part) => part && !column.name.endsWith(part)).join(", ");
}
