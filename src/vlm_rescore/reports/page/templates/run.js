// Shows one run: each of its results, with its scores and where they come from.

const LINE_WIDTH = 2.5;
const details = once(() => unpacked("details"));
const pictures = once(() => new Map(Object.entries(embedded("pictures"))));

// Paints a `Shape` of reports/drawings.py, which decides everything that is drawn for an example.
function paintShape([[x, y, width, height], [colour, dashes, fillOpacity], isCircle], lineWidth) {
  const line = { stroke: colour, "stroke-width": lineWidth, "stroke-dasharray": dashes.map((length) => length * lineWidth).join(" ") };
  return svg("rect", { x, y, width, height, rx: isCircle && width / 2, fill: colour, "fill-opacity": fillOpacity, ...line });
}

// Returns the picture and the caption of an example that rescoring changed.
function exampleCard(example) {
  const [[width, height], background, imagePlace, shapes, , scale] = example.drawing;
  const [x, y, imageWidth, imageHeight] = imagePlace ?? [];
  const image = imagePlace && example.image &&
    svg("image", { href: pictures().get(example.image), x, y, width: imageWidth, height: imageHeight, preserveAspectRatio: "none" });
  const about = [`Example ${example.id}`, scale, imagePlace && !image && "image not in the report"].filter(Boolean).join(", ");
  return html("figure", {},
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": example.expression },
      // The inner element cuts off whatever lies outside the canvas.
      svg("svg", { width, height },
        background.map((shape) => paintShape(shape, 0)), image, svg("g", {}, shapes.map((shape) => paintShape(shape, LINE_WIDTH))))),
    html("figcaption", {},
      html("b", {}, example.isGain ? "Gained: " : "Lost: "), example.expression,
      html("code", {}, example.answer),
      html("small", {}, `${about}; ${example.grades}.`)));
}

// Returns one legend for several examples, with each label once.
function examplesLegend(examples) {
  const styles = new Map(examples.flatMap(({ drawing: [, , , , legend] }) => legend));
  const sample = (style) => svg("svg", { viewBox: "-2 -2 28 14" }, paintShape([[0, 0, 24, 10], style, false], 2));
  return html("p", { class: "legend" }, [...styles].map(([text, style]) => html("span", {}, sample(style), text)));
}

// Returns the section of one result. `about` is its entry in the data of page/details.py.
function resultSection(result, about) {
  const titled = (title, [headers, ...rows], explanation) =>
    rows.length && [html("h4", {}, title), explanation && html("p", { class: "quiet" }, explanation), plainTable(headers, rows)];
  const shown = (isGain, total, verb) =>
    `${about.examples.filter((example) => example.isGain === isGain).length} of the ${total.toLocaleString("en")} ${verb}`;
  const ranks = (space) =>
    result.cells.filter((cell) => cell.ranks[space][1]).map(({ column, ranks: { [space]: [was, now] } }) =>
      `${now} on ${column.name}${column.hasOld && was ? ` (was ${was})` : ""}`).join(", ");
  const space = spaceOf(address.read());
  const inImage = space === "image" && result.cells.some((cell) => cell.image != null);
  const facts = [[inImage ? "Rank in image space" : "Rank", ranks(space)], ["Folder", about.folder], ...about.facts];
  return html("section", {},
    html("h3", {}, result.dataset || result.benchmark, " ", flagBadges([result])),
    about.warnings.map((warning) => html("p", { class: "warning" }, `Warning: ${warning}.`)),
    titled("Scores", about.scores, about.scores[0]?.includes("p") && `The p-values test the change from old to new, ${data.correction}.`),
    html("h4", {}, "Provenance"),
    plainTable(null, facts.filter(([, text]) => text), { class: "facts" }),
    about.command && html("div", {}, "If you agree with the audit, run this command and then rescore:", command(about.command)),
    titled("The audit's evidence", about.decodings, 
      "How well each decoding of the answers fits the ground truth, in image space, on a sample of the examples. " +
      "z is above 0 where a decoding fits better than the one in use."),
    about.examples.length && [
      html("h4", {}, "Examples whose grade changed"),
      html("p", { class: "quiet" }, `${shown(true, about.gained, "gained")}, and ${shown(false, about.lost, "lost")}, drawn as they were graded.`),
      examplesLegend(about.examples),
      html("div", { class: "cards examples" }, about.examples.map(exampleCard)),
    ],
    titled("History", about.history),
    about.config.length && html("details", {}, html("summary", {}, "Config"), plainTable(null, about.config, { class: "facts" })));
}

// Returns the elements of the page of one run.
async function runPage({ run }) {
  const results = data.results.filter((result) => result.run === run);
  const about = await details();
  const leader = results.flatMap((result) => result.cells)[0]?.column.cells.find((cell) => cell.result.run !== run && isScored(cell.result));
  return [
    html("h2", { tabindex: -1 }, run),
    shortened(run) !== run && html("p", { class: "quiet" }, `Commands also take its short name, ${shortened(run)}.`),
    !results.length && html("p", {}, "This report has no such run."),
    leader && results.some(isScored) &&
      html("p", { class: "for-screen" }, html("a", { href: address.with({ baseline: leader.result.run }) }, "Compare it with another run")),
    html("div", { class: "cards" }, curvesOf(results)),
    results.map((result) => resultSection(result, about[result.index])),
  ];
}
