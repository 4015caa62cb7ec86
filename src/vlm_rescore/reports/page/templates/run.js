// Shows one run: each of its results, with its scores and where they come from.

const LINE_WIDTH = 2.5;
const details = once(() => unpacked("details"));
const pictures = once(() => new Map(Object.entries(embedded("pictures"))));

// Names the fields of a `Drawing` of reports/drawings.py, which decides everything that is drawn for an example.
function drawingOf(example) {
  const [[width, height], background, imageXywh, shapes, legend, scale] = example.drawing;
  return { width, height, background, imageXywh, shapes, legend, scale };
}

// Paints a `Shape` of reports/drawings.py: a rectangle, or the circle that fits into it.
function paintShape([xywh, style, isCircle], lineWidth) {
  const [x, y, width, height] = xywh;
  const [colour, dashesInLineWidths, fillOpacity] = style;
  const dashes = dashesInLineWidths.map((length) => length * lineWidth).join(" ");
  const fill = { fill: colour, "fill-opacity": fillOpacity };
  const line = { stroke: colour, "stroke-width": lineWidth, "stroke-dasharray": dashes };
  return svg("rect", { x, y, width, height, rx: isCircle && width / 2, ...fill, ...line });
}

// Paints the embedded copy of the image at `path`, stretched over a rectangle.
function paintImage(path, [x, y, width, height]) {
  return svg("image", { href: pictures().get(path), x, y, width, height, preserveAspectRatio: "none" });
}

// Returns the picture and the caption of an example that rescoring turned right (gained) or wrong (lost).
function exampleCard(example) {
  const { width, height, background, imageXywh, shapes, scale } = drawingOf(example);
  const image = imageXywh && example.image && paintImage(example.image, imageXywh);
  const isImageMissing = imageXywh && !image;
  const about = joinPresent([`Example ${example.id}`, scale, isImageMissing && "image not in the report"], ", ");
  // This inner element cuts off whatever lies outside the canvas.
  const canvas = svg("svg", { width, height },
    background.map((shape) => paintShape(shape, 0)),
    image,
    svg("g", {}, shapes.map((shape) => paintShape(shape, LINE_WIDTH))));
  return html("figure", {},
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": example.expression }, canvas),
    html("figcaption", {},
      html("b", {}, example.isGain ? "Gained: " : "Lost: "), example.expression,
      html("code", {}, example.answer),
      html("small", {}, `${about}; ${example.grades}.`)));
}

// Returns one legend for several examples, with each label once.
function examplesLegend(examples) {
  const styleByLabel = new Map(examples.flatMap((example) => drawingOf(example).legend));
  const xywh = [0, 0, 24, 10], isCircle = false, lineWidth = 2;
  const sample = (style) => svg("svg", { viewBox: "-2 -2 28 14" }, paintShape([xywh, style, isCircle], lineWidth));
  const entries = [...styleByLabel].map(([text, style]) => html("span", {}, sample(style), text));
  return html("p", { class: "legend" }, entries);
}

// Returns the pictures of a few of the examples that rescoring turned right (`gained` in all) or wrong (`lost`).
function changedExamples({ examples, gained, lost }) {
  if (!examples.length) return null;
  const gainsShown = examples.filter((example) => example.isGain).length;
  const gains = `${gainsShown} of the ${gained.toLocaleString("en")} gained`;
  const losses = `${examples.length - gainsShown} of the ${lost.toLocaleString("en")} lost`;
  return [
    html("h4", {}, "Examples whose grade changed"),
    quietText(`${gains}, and ${losses}, drawn as they were graded.`),
    examplesLegend(examples),
    html("div", { class: "cards examples" }, examples.map(exampleCard)),
  ];
}

// Returns a table under its title and an optional explanation, or null if it has no rows below its headers.
function titledTable(title, [headers, ...rows], explanation) {
  if (!rows.length) return null;
  return [html("h4", {}, title), explanation && quietText(explanation), plainTable(headers, rows)];
}

// Returns a table of [name, text] pairs.
const factsTable = (facts) => plainTable(null, facts, { class: "facts" });

// Returns a result's ranks as a [name, text] pair, such as ["Rank", "2 on RefCOCO (was 5), 1 on RefCOCO+ (was 3)"].
function rankFact(result, space) {
  const ranks = result.cells.filter((cell) => newRank(cell, space)).map((cell) => {
    const was = cell.column.hasOld && oldRank(cell, space);
    return `${newRank(cell, space)} on ${cell.column.name}` + (was ? ` (was ${was})` : "");
  });
  return [showsImageSpace(result.cells, space) ? "Rank in image space" : "Rank", ranks.join(", ")];
}

// Returns the section of one result. `about` is its entry in the data of page/details.py.
function resultSection(result, about) {
  const [scoreHeaders] = about.scores;
  const aboutP = scoreHeaders?.includes("p") && `The p-values test the change from old to new, ${data.correction}.`;
  const facts = [rankFact(result, spaceOf(address.read())), ["Folder", about.folder], ...about.facts];
  return html("section", {},
    html("h3", {}, result.dataset || result.benchmark, " ", flagBadges([result])),
    about.warnings.map((warning) => html("p", { class: "warning" }, `Warning: ${warning}.`)),
    titledTable("Scores", about.scores, aboutP),
    html("h4", {}, "Provenance"),
    factsTable(facts.filter(([, text]) => text)),
    about.command &&
      html("div", {}, "If you agree with the audit, run this command and then rescore:", command(about.command)),
    titledTable("The audit's evidence", about.decodings,
      "How well each decoding of the answers fits the ground truth, in image space, on a sample of the examples. " +
      "z is above 0 where a decoding fits better than the one in use."),
    changedExamples(about),
    titledTable("History", about.history),
    about.config.length > 0 && html("details", {}, html("summary", {}, "Config"), factsTable(about.config)));
}

// Returns a link that compares a run with the first other scored run in its first column of the leaderboard. Returns
// null if there is none, or if none of the run's `results` is scored.
function compareLink(run, results) {
  const firstColumn = cellsOf(results)[0]?.column;
  const other = firstColumn?.cells.find(({ result }) => result.run !== run && isScored(result));
  if (!other || !results.some(isScored)) return null;
  const link = html("a", { href: address.with({ baseline: other.result.run }) }, "Compare it with another run");
  return html("p", { class: "for-screen" }, link);
}

// Returns the elements of the page of one run.
async function runPage({ run }) {
  const results = resultsOf(run);
  const about = await details();
  return [
    html("h2", { tabindex: -1 }, run),
    shortened(run) !== run && quietText(`Commands also take its short name, ${shortened(run)}.`),
    !results.length && html("p", {}, "This report has no such run."),
    compareLink(run, results),
    html("div", { class: "cards" }, curvesOf(results)),
    results.map((result) => resultSection(result, about[result.index])),
  ];
}
