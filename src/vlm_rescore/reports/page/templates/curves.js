// Draws a training run's score against its step, with the 95% interval as a band and the baseline as a dashed line.

const BASELINE_LEGEND_HEIGHT = 15;

// Returns about five round values between `low` and `high`, for the labels of an axis.
function ticks(low, high) {
  const roughGap = (high - low) / 5 || 1;
  const powerOfTen = 10 ** Math.floor(Math.log10(roughGap));
  const gap = powerOfTen * [1, 2, 5, 10].find((times) => times * powerOfTen >= roughGap);
  const [firstMultiple, lastMultiple] = [Math.ceil(low / gap), Math.floor(high / gap)];
  const withoutRoundingError = (value) => Number(value.toPrecision(12));
  const length = lastMultiple - firstMultiple + 1;
  return Array.from({ length }, (_, index) => withoutRoundingError((firstMultiple + index) * gap));
}

// Returns a curve's score in the unit of its axis, which is percent for a fraction.
const inAxisUnit = (curve, score) => (curve.isFraction ? 100 * score : score);

// Returns each scored checkpoint of a curve, with the ends of its interval. Without one, both ends are the score.
function curvePoints(curve) {
  return curve.steps.map(([step, score, low, high]) => ({
    step,
    value: inAxisUnit(curve, score),
    low: inAxisUnit(curve, low ?? score),
    high: inAxisUnit(curve, high ?? score),
    text: formatScore(curve, score),
  }));
}

// Returns the edges of a curve's plot, the range of each axis, and the functions that place a step and a score in it.
// The axes cover all intervals, all baselines, and the steps that have no score (`curve.gaps`).
function curvePlot(curve, points) {
  const left = 44, right = 400, top = 46, bottom = 190;
  const firstStep = Math.min(points[0].step, ...curve.gaps);
  const lastStep = Math.max(points.at(-1).step, ...curve.gaps);
  const baselineScores = curve.baselines.map(({ value }) => inAxisUnit(curve, value));
  const low = Math.min(...points.map((point) => point.low), ...baselineScores);
  const high = Math.max(...points.map((point) => point.high), ...baselineScores);
  const xOf = (step) => left + ((right - left) * (step - firstStep)) / (lastStep - firstStep);
  const yOf = (value) => bottom - ((bottom - top) * (value - low)) / (high - low || 1);
  return { left, right, bottom, firstStep, lastStep, low, high, xOf, yOf };
}

// Returns a plot's horizontal grid lines and the labels of both axes.
function curveAxes({ left, right, bottom, firstStep, lastStep, low, high, xOf, yOf }) {
  const gridLines = ticks(low, high).map((value) => [
    stroke(`M${left} ${yOf(value)}H${right}`, RULE),
    label(left - 7, yOf(value), String(value), { "text-anchor": "end", fill: QUIET }),
  ]);
  const steps = ticks(firstStep, lastStep).filter(Number.isInteger);
  const stepLabels = steps.map((step) => centred(xOf(step), bottom + 12, String(step)));
  return [gridLines, stepLabels, centred((left + right) / 2, bottom + 28, "training step")];
}

// Returns a dashed line at each baseline's score, with its entry in the legend below the plot.
function baselineLines(curve, { left, right, bottom, yOf }) {
  return curve.baselines.map(({ run, value }, index) => {
    const dashes = index === 0 ? "7 4" : "2 3";
    const dashed = (d) => svg("path", { d, stroke: ORANGE, "stroke-width": 1.4, "stroke-dasharray": dashes });
    const line = dashed(`M${left} ${yOf(inAxisUnit(curve, value))}H${right}`);
    const legendY = bottom + 44 + BASELINE_LEGEND_HEIGHT * index;
    const text = `${run.split("/").at(-1)}: ${formatScore(curve, value)}`;
    const legendEntry = [dashed(`M${left} ${legendY}h22`), label(left + 28, legendY, text)];
    return svg("g", { class: "baseline" }, tooltip(run), line, legendEntry);
  });
}

// Returns the band of the intervals of consecutive `points`, and the line through their scores.
function bandAndLine(points, { xOf, yOf }) {
  const positions = (key) => points.map((point) => `${xOf(point.step)} ${yOf(point[key])}`);
  const outline = [...positions("high"), ...positions("low").toReversed()];
  return [
    svg("path", { d: `M${outline.join("L")}Z`, fill: BLUE, opacity: 0.15 }),
    stroke(`M${positions("value").join("L")}`, BLUE, 1.6),
  ];
}

// Returns the chart of one curve. At each step that has no score (`curve.gaps`), the line is broken and a × is drawn.
function curveChart(curve) {
  const points = curvePoints(curve);
  const plot = curvePlot(curve, points);
  const { bottom, xOf, yOf } = plot;
  const gapsBefore = (point) => curve.gaps.filter((step) => step < point.step).length;
  const unbrokenStretches = groupsOf(points, gapsBefore);
  const cross = (step) =>
    svg("g", { class: "gap" }, tooltip(`Step ${step} has no score`), centred(xOf(step), bottom - 4, "×", ORANGE));
  const dot = ({ step, value, text }) =>
    svg("circle", { cx: xOf(step), cy: yOf(value), r: 2.5, fill: BLUE }, tooltip(`Step ${step}: ${text}`));
  const height = bottom + 40 + BASELINE_LEGEND_HEIGHT * curve.baselines.length;
  const figure = chart(curve.name, CHART_WIDTH, height,
    label(0, 26, curve.title, { fill: QUIET }),
    baselineLines(curve, plot),
    curveAxes(plot),
    unbrokenStretches.map((stretch) => bandAndLine(stretch, plot)),
    curve.gaps.map(cross),
    points.map(dot));
  figure.append(html("figcaption", {}, html("small", {}, curve.caption)));
  return figure;
}

// Returns the charts of the training runs that `results` belong to.
function curvesOf(results) {
  const runs = new Set(results.map((result) => result.trainingRun));
  return data.curves.filter((curve) => runs.has(curve.trainingRun)).map(curveChart);
}
