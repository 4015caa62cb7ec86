// Draws the charts as SVG with their own colours and fonts, so that each can be saved as a file.

const [INK, QUIET, RULE, BLUE, GREY, ORANGE, GREEN] =
  ["#1c1c1c", "#5a626d", "#d9dde3", "#0072b2", "#8b929c", "#d55e00", "#009e73"];
const LETTER_WIDTH = 6.9;
const LEADERS = 10;

const label = (x, y, text, more = {}) => svg("text", { x, y, dy: 4, fill: INK, ...more }, text);
const centred = (x, y, text, fill = QUIET) => label(x, y, text, { "text-anchor": "middle", fill });
const stroke = (d, colour, width = 1) => svg("path", { d, stroke: colour, "stroke-width": width, fill: "none" });
const widthOf = (texts) => LETTER_WIDTH * Math.max(...texts.map((text) => text.length));

// Returns a titled chart of the given SVG elements, with a button that saves it.
function chart(title, width, height, ...elements) {
  const size = { viewBox: `0 0 ${width} ${height}` };
  const style = { "font-family": "Helvetica, Arial, sans-serif", "font-size": 12 };
  const heading = label(0, 10, title, { "font-weight": "bold", "font-size": Math.min(12, (11 * width) / widthOf([title])) });
  const drawing = svg("svg", { class: "chart", role: "img", "aria-label": title, ...size, ...style }, heading, elements);
  function save() {
    const file = new Blob([new XMLSerializer().serializeToString(drawing)], { type: "image/svg+xml" });
    html("a", { href: URL.createObjectURL(file), download: `${title.replace(/[^\w+@.-]+/g, "_")}.svg` }).click();
  }
  return html("figure", {}, drawing, html("button", { click: save, "aria-label": `Save as SVG: ${title}` }, "Save as SVG"));
}

const labelsFor = (cells) =>
  cells.map(({ result, variant }) => [result.shortName, variant, result.flags.includes("suspect") && "(suspect)"].filter(Boolean).join(" "));

// Returns a chart of old against new scores for the current leaders and the former one, or null if no score changed.
function slopeChart(column, candidates, space) {
  const was = (cell) => cell.ranks[space][0];
  const now = (cell) => cell.ranks[space][1];
  const ranked = candidates.filter((cell) => was(cell) && now(cell) && cell.result.copyOf == null).sort((a, b) => now(a) - now(b));
  if (!ranked.some((cell) => cell.old !== cell.new)) return null;
  const formerLeader = ranked.reduce((a, b) => (was(b) < was(a) ? b : a));
  const cells = [...new Set([...ranked.slice(0, LEADERS), formerLeader])];
  const values = cells.flatMap((cell) => [cell.old, valueOf(cell, space)]);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const [top, bottom, left, right, lineHeight] = [48, 228, 44, 130, 16];
  const yOf = (value) => top + ((bottom - top) * (high - value)) / (high - low || 1);
  const labels = labelsFor(cells).map((name, index) => `${formatScore(column, valueOf(cells[index], space))}  ${name}`);
  let labelY = -Infinity;
  const lines = cells.map((cell, index) => {
    const [from, to] = [yOf(cell.old), yOf(valueOf(cell, space))];
    const colour = now(cell) < was(cell) ? BLUE : GREY;
    labelY = Math.max(labelY + lineHeight, Math.min(to, bottom - lineHeight * (cells.length - 1 - index)));
    return svg("g", {},
      svg("title", {}, `${cell.result.run}: ${formatScore(column, cell.old)} to ${formatScore(column, valueOf(cell, space))}`),
      stroke(`M${left} ${from}L${right} ${to}`, colour, 1.6),
      stroke(`M${right + 4} ${to}L${right + 14} ${labelY}`, RULE),
      [[left, from], [right, to]].map(([cx, cy]) => svg("circle", { cx, cy, r: 3, fill: colour })),
      label(right + 17, labelY, labels[index]));
  });
  const oldScores = cells.map((cell) => cell.old);
  const [highestOld, lowestOld] = [Math.max(...oldScores), Math.min(...oldScores)];
  const labelsOverlap = yOf(lowestOld) - yOf(highestOld) <= 12;
  const ends = labelsOverlap ? [highestOld] : [highestOld, lowestOld];
  return chart(`${column.name} (${unitOf(column, space)})`, Math.max(420, right + 20 + widthOf(labels)), bottom + 12,
    stroke(`M${left} ${top - 6}V${bottom + 6}M${right} ${top - 6}V${bottom + 6}`, RULE),
    centred(left, 30, "old"), centred(right, 30, "new"),
    ends.map((old) => label(left - 7, yOf(old), formatScore(column, old), { "text-anchor": "end" })),
    lines);
}

// Returns a bar chart of the old and the new accuracy of `results` in each band of aspect ratio.
function aspectChart(kind, results) {
  const floor = 150;
  const bars = data.bands.map((band, index) => {
    const [old, now, n] = [0, 1, 2].map((part) => results.reduce((sum, result) => sum + result.aspects[index][part], 0));
    const x = 42 + 84 * index;
    const bar = (hits, left, fill) => [
      svg("rect", { x: left, y: floor - (100 * hits) / n, width: 26, height: (100 * hits) / n, fill }),
      centred(left + 13, floor - (100 * hits) / n - 9, String(Math.round((100 * hits) / n)), INK),
    ];
    const pair = n && [bar(old, x - 27, ORANGE), bar(now, x + 1, GREEN)];
    return svg("g", {}, svg("title", {}, count(n, "answer")), pair, centred(x, floor + 12, band));
  });
  const legend = [["old", ORANGE, 340], ["new", GREEN, 380]].map(([text, fill, x]) => label(x, 26, `■ ${text}`, { fill }));
  return chart(`${kind} (accuracy, %)`, 420, floor + 38, bars, legend, centred(210, floor + 28, "width over height"));
}

// Returns a chart of differences with their intervals. Significant ones are blue. All rows must be in the same unit.
function differenceChart(title, rows) {
  const extent = Math.max(...rows.map((row) => Math.abs(row.delta) + row.margin)) || 1;
  const [start, span, bottom] = [widthOf(rows.map((row) => row.name)) + 10, 260, 34 + 22 * rows.length];
  const xOf = (value) => start + (span / 2) * (1 + value / extent);
  const elements = rows.map(({ name, delta, margin, text, isSignificant }, index) => {
    const [y, colour] = [42 + 22 * index, isSignificant ? BLUE : GREY];
    const interval = stroke(`M${xOf(delta - margin)} ${y}H${xOf(delta + margin)}`, colour, 2);
    const point = svg("circle", { cx: xOf(delta), cy: y, r: 3.5, fill: colour });
    return [label(0, y, name), interval, point, label(start + span + 10, y, text)];
  });
  const width = start + span + 14 + widthOf(rows.map((row) => row.text));
  return chart(title, width, bottom + 20, stroke(`M${xOf(0)} 26V${bottom}`, GREY), centred(xOf(0), bottom + 9, "0"), elements);
}
