// Draws a training run's score against its step, with the 95% interval as a band and the baseline as a dashed line.

// Returns about five round values between `low` and `high`, for the labels of an axis.
function ticks(low, high) {
  const rough = (high - low) / 5 || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((times) => times * power >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) => +((first + index) * gap).toPrecision(12));
}

// Returns the chart of one curve. The line is broken at each checkpoint that has no score.
function curveChart(curve) {
  const unit = curve.isFraction ? 100 : 1;
  const points = curve.steps.map(([step, value, low, high]) =>
    ({ step, value: unit * value, low: unit * (low ?? value), high: unit * (high ?? value), text: formatScore(curve, value) }));
  const [left, right, top, bottom] = [44, 400, 46, 190];
  const [first, last] = [Math.min(points[0].step, ...curve.gaps), Math.max(points.at(-1).step, ...curve.gaps)];
  const segments = [...Map.groupBy(points, (point) => curve.gaps.filter((step) => step < point.step).length).values()];
  const baselineScores = curve.baselines.map(({ value }) => unit * value);
  const low = Math.min(...points.map((point) => point.low), ...baselineScores);
  const high = Math.max(...points.map((point) => point.high), ...baselineScores);
  const xOf = (step) => left + ((right - left) * (step - first)) / (last - first);
  const yOf = (value) => bottom - ((bottom - top) * (value - low)) / (high - low || 1);
  const through = (key, segment) => segment.map((point) => `${xOf(point.step)} ${yOf(point[key])}`).join("L");
  const dot = (point) =>
    svg("circle", { cx: xOf(point.step), cy: yOf(point.value), r: 2.5, fill: BLUE }, svg("title", {}, `Step ${point.step}: ${point.text}`));
  const baseline = ({ run, value }, index) => {
    const line = (d) => svg("path", { d, stroke: ORANGE, "stroke-width": 1.4, "stroke-dasharray": index ? "2 3" : "7 4" });
    const y = bottom + 44 + 15 * index;
    const name = `${run.split("/").at(-1)}: ${formatScore(curve, value)}`;
    return svg("g", { class: "baseline" }, svg("title", {}, run),
      line(`M${left} ${yOf(unit * value)}H${right}`), line(`M${left} ${y}h22`), label(left + 28, y, name));
  };
  const element = chart(curve.name, 420, bottom + 40 + 15 * curve.baselines.length,
    label(0, 26, curve.title, { fill: QUIET }),
    curve.baselines.map(baseline),
    ticks(low, high).map((value) =>
      [stroke(`M${left} ${yOf(value)}H${right}`, RULE), label(left - 7, yOf(value), String(value), { "text-anchor": "end", fill: QUIET })]),
    ticks(first, last).filter(Number.isInteger).map((step) => centred(xOf(step), bottom + 12, String(step))),
    centred((left + right) / 2, bottom + 28, "training step"),
    segments.map((segment) => [
      svg("path", { d: `M${through("high", segment)}L${through("low", segment.toReversed())}Z`, fill: BLUE, opacity: 0.15 }),
      stroke(`M${through("value", segment)}`, BLUE, 1.6),
    ]),
    curve.gaps.map((step) =>
      svg("g", { class: "gap" }, svg("title", {}, `Step ${step} has no score`), centred(xOf(step), bottom - 4, "×", ORANGE))),
    points.map(dot));
  element.append(html("figcaption", {}, html("small", {}, curve.caption)));
  return element;
}

// Returns the charts of the training runs that `results` belong to.
function curvesOf(results) {
  const runs = new Set(results.map((result) => result.trainingRun));
  return data.curves.filter((curve) => runs.has(curve.trainingRun)).map(curveChart);
}
