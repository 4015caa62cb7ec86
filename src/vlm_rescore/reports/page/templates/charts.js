// Draws the charts as SVG with their own colours and fonts, so that each can be saved as a file.

const [INK, QUIET, RULE, BLUE, GREY, ORANGE, GREEN] =
  ["#1c1c1c", "#5a626d", "#d9dde3", "#0072b2", "#8b929c", "#d55e00", "#009e73"];
const FONT_SIZE = 12;
const LETTER_WIDTH = 6.9; // an estimate of the mean width of a letter at FONT_SIZE
const CHART_WIDTH = 420;
const LEADERS = 10;

const label = (x, y, text, more = {}) => svg("text", { x, y, dy: 4, fill: INK, ...more }, text);
const centred = (x, y, text, fill = QUIET) => label(x, y, text, { "text-anchor": "middle", fill });
const stroke = (d, colour, width = 1) => svg("path", { d, stroke: colour, "stroke-width": width, fill: "none" });
const tooltip = (text) => svg("title", {}, text);
const widthOfLongest = (texts) => LETTER_WIDTH * Math.max(...texts.map((text) => text.length));

// Downloads an SVG element as a file that is named after `title`.
function saveAsSvg(drawing, title) {
  const file = new Blob([new XMLSerializer().serializeToString(drawing)], { type: "image/svg+xml" });
  const fileName = `${title.replace(/[^\w+@.-]+/g, "_")}.svg`;
  html("a", { href: URL.createObjectURL(file), download: fileName }).click();
}

// Returns a titled chart of the given SVG elements, with a button that saves it. A long title is shrunk to fit.
function chart(title, width, height, ...elements) {
  const size = { viewBox: `0 0 ${width} ${height}` };
  const style = { "font-family": "Helvetica, Arial, sans-serif", "font-size": FONT_SIZE };
  const fittingFontSize = ((FONT_SIZE - 1) * width) / widthOfLongest([title]);
  const heading = label(0, 10, title, { "font-weight": "bold", "font-size": Math.min(FONT_SIZE, fittingFontSize) });
  const drawing = svg("svg", { class: "chart", role: "img", "aria-label": title, ...size, ...style },
    heading, elements);
  const save = () => saveAsSvg(drawing, title);
  const button = html("button", { click: save, "aria-label": `Save as SVG: ${title}` }, "Save as SVG");
  return html("figure", {}, drawing, button);
}

// Returns the cells of the current leaders, best first, and then that of the former leader if it is not among them.
// Copies of another result's answers are left out. If no ranked score changed, the list is empty.
function leadersOf(cells, space) {
  const ranked = cells
    .filter((cell) => oldRank(cell, space) && newRank(cell, space) && cell.result.copyOf == null)
    .sort((a, b) => newRank(a, space) - newRank(b, space));
  if (ranked.every((cell) => cell.old === cell.new)) return [];
  const formerLeader = ranked.reduce((best, cell) => (oldRank(cell, space) < oldRank(best, space) ? cell : best));
  return distinct([...ranked.slice(0, LEADERS), formerLeader]);
}

// Returns a cell's new score and its run's name. `variant` tells apart a run's several results in one column.
function scoreAndName(cell, space) {
  const name = joinPresent([cell.result.shortName, cell.variant, isSuspect(cell.result) && "(suspect)"], " ");
  return `${formatScore(cell.column, scoreIn(cell, space))}  ${name}`;
}

// Returns a height for each of a list of labels, from the top down. Each is as near to its wanted height as it can be
// while it stays a line below the one before, and leaves room above `bottom` for those after it.
function spreadLabels(wantedYs, bottom) {
  const lineHeight = 16;
  let y = -Infinity;
  return wantedYs.map((wantedY, index) => {
    const labelsBelow = wantedYs.length - 1 - index;
    y = Math.max(y + lineHeight, Math.min(wantedY, bottom - lineHeight * labelsBelow));
    return y;
  });
}

// Returns a chart with a line from the old to the new score for each current leader among `candidates`, and for the
// former one. It is blue if the result rose in rank. If no score changed, returns null.
function slopeChart(column, candidates, space) {
  const cells = leadersOf(candidates, space);
  if (!cells.length) return null;
  const oldScores = cells.map((cell) => cell.old);
  const newScores = cells.map((cell) => scoreIn(cell, space));
  const [low, high] = [Math.min(...oldScores, ...newScores), Math.max(...oldScores, ...newScores)];
  const top = 48, bottom = 228, left = 44, right = 130;
  const yOf = (score) => top + ((bottom - top) * (high - score)) / (high - low || 1);

  const labels = cells.map((cell) => scoreAndName(cell, space));
  const labelYs = spreadLabels(newScores.map(yOf), bottom);
  const lines = cells.map((cell, index) => {
    const [oldY, newY] = [yOf(cell.old), yOf(newScores[index])];
    const colour = newRank(cell, space) < oldRank(cell, space) ? BLUE : GREY;
    const dot = (cx, cy) => svg("circle", { cx, cy, r: 3, fill: colour });
    const lineToLabel = stroke(`M${right + 4} ${newY}L${right + 14} ${labelYs[index]}`, RULE);
    return svg("g", {},
      tooltip(`${cell.result.run}: ${formatScore(column, cell.old)} to ${formatScore(column, newScores[index])}`),
      stroke(`M${left} ${oldY}L${right} ${newY}`, colour, 1.6),
      lineToLabel, dot(left, oldY), dot(right, newY),
      label(right + 17, labelYs[index], labels[index]));
  });

  const [highestOld, lowestOld] = [Math.max(...oldScores), Math.min(...oldScores)];
  const wouldOverlap = yOf(lowestOld) - yOf(highestOld) <= FONT_SIZE;
  const oldLabel = (score) => label(left - 7, yOf(score), formatScore(column, score), { "text-anchor": "end" });
  const axes = stroke(`M${left} ${top - 6}V${bottom + 6}M${right} ${top - 6}V${bottom + 6}`, RULE);
  const width = Math.max(CHART_WIDTH, right + 20 + widthOfLongest(labels));
  return chart(`${column.name} (${unitOf(column, space)})`, width, bottom + 12,
    axes, centred(left, 30, "old"), centred(right, 30, "new"),
    oldLabel(highestOld), !wouldOverlap && oldLabel(lowestOld),
    lines);
}

// Returns the old hits, the new hits and the number of examples in one band of aspect ratio, summed over `results`.
function bandTotals(results, bandIndex) {
  const totals = { oldHits: 0, newHits: 0, examples: 0 };
  for (const result of results) {
    const [oldHits, newHits, examples] = result.aspects[bandIndex];
    totals.oldHits += oldHits;
    totals.newHits += newHits;
    totals.examples += examples;
  }
  return totals;
}

// Returns a bar chart of the old and the new accuracy of `results` in each band of the images' aspect ratio.
function aspectChart(title, results) {
  const floor = 150, bandWidth = 84, barWidth = 26;
  const bar = (percent, left, fill) => [
    svg("rect", { x: left, y: floor - percent, width: barWidth, height: percent, fill }),
    centred(left + barWidth / 2, floor - percent - 9, String(Math.round(percent)), INK),
  ];
  const bands = data.bands.map((band, index) => {
    const { oldHits, newHits, examples } = bandTotals(results, index);
    const middle = bandWidth * (index + 0.5);
    const bars = examples > 0 && [
      bar((100 * oldHits) / examples, middle - 1 - barWidth, ORANGE),
      bar((100 * newHits) / examples, middle + 1, GREEN),
    ];
    return svg("g", {}, tooltip(count(examples, "answer")), bars, centred(middle, floor + 12, band));
  });
  const legend = [label(340, 26, "■ old", { fill: ORANGE }), label(380, 26, "■ new", { fill: GREEN })];
  const axisName = centred(CHART_WIDTH / 2, floor + 28, "width over height");
  return chart(`${title} (accuracy, %)`, CHART_WIDTH, floor + 38, bands, legend, axisName);
}

// Returns a chart of differences, each with its interval `delta` ± `margin`, its `name` on the left and its `text` on
// the right. Significant ones are blue. All rows must be in the same unit.
function differenceChart(title, rows) {
  const plotWidth = 260, rowHeight = 22;
  const left = widthOfLongest(rows.map((row) => row.name)) + 10;
  const right = left + plotWidth;
  const bottom = 34 + rowHeight * rows.length;
  // The axis runs from -extent to +extent.
  const extent = Math.max(...rows.map((row) => Math.abs(row.delta) + row.margin)) || 1;
  const xOf = (value) => left + (plotWidth / 2) * (1 + value / extent);
  const elements = rows.map(({ name, delta, margin, text, isSignificant }, index) => {
    const y = 42 + rowHeight * index;
    const colour = isSignificant ? BLUE : GREY;
    const interval = stroke(`M${xOf(delta - margin)} ${y}H${xOf(delta + margin)}`, colour, 2);
    const point = svg("circle", { cx: xOf(delta), cy: y, r: 3.5, fill: colour });
    return [label(0, y, name), interval, point, label(right + 10, y, text)];
  });
  const zeroLine = [stroke(`M${xOf(0)} 26V${bottom}`, GREY), centred(xOf(0), bottom + 9, "0")];
  const width = right + 14 + widthOfLongest(rows.map((row) => row.text));
  return chart(title, width, bottom + 20, zeroLine, elements);
}
