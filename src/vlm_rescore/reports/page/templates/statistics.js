// Repeats the tests of stats/statistics.py, so that the page and the commands find the same differences significant.

const SIGNIFICANT = 0.05;

// Returns the two-sided p-value of Student's t, by the finite series for whole degrees of freedom (Abramowitz and
// Stegun, 26.7.3 and 26.7.4).
function studentP(t, freedom) {
  const angle = Math.atan(Math.abs(t) / Math.sqrt(freedom));
  const [sine, cosine, isOdd] = [Math.sin(angle), Math.cos(angle), freedom % 2 === 1];
  let sum = 0;
  let term = isOdd ? cosine : 1;
  for (let power = Number(isOdd); power <= freedom - 2; power += 2) {
    sum += term;
    term *= (cosine ** 2 * (power + 1)) / (power + 2);
  }
  const probabilityWithinT = isOdd ? (2 / Math.PI) * (angle + sine * sum) : sine * sum;
  return Math.max(0, 1 - probabilityWithinT);
}

// Returns the p-value of a paired difference over a number of clusters of examples, such as images. If every cluster
// moved alike, the standard error is 0 and a sign test is used.
function pairedP(delta, standardError, clusters) {
  if (delta === 0) return 1;
  if (standardError < 1e-12) return Math.min(1, 2 ** (1 - clusters));
  return studentP(delta / standardError, Math.max(1, clusters - 1));
}

// Applies Holm's correction to the `p` of each row that has one, and sets `isSignificant`.
function applyHolm(rows) {
  const tested = rows.filter((row) => row.p !== undefined).sort((a, b) => a.p - b.p);
  let corrected = 0;
  for (const [index, row] of tested.entries()) {
    corrected = Math.min(1, Math.max(corrected, row.p * (tested.length - index)));
    Object.assign(row, { p: corrected, isSignificant: corrected < SIGNIFICANT });
  }
}
