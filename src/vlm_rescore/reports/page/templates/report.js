const table = document.getElementById("leaderboard");
const filter = document.getElementById("filter");
const metric = document.getElementById("metric");
const rows = [...table.tBodies[0].rows];

function applyFilters() {
  const text = filter.value.trim().toLowerCase();
  for (const row of rows) {
    const otherMetric = metric.value !== "" && row.dataset.metric !== metric.value;
    row.hidden = otherMetric || !row.cells[0].textContent.toLowerCase().includes(text);
  }
  document.getElementById("shown").textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
}

function sortBy(header) {
  const column = header.cellIndex;
  const isText = column < 2;
  const was = header.getAttribute("aria-sort");
  const ascending = was ? was === "descending" : isText || header.textContent === "Rank";
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const keys = new Map(rows.map((row) => [row, row.cells[column].textContent]));
  rows.sort((a, b) => {
    const sign = ascending ? 1 : -1;
    if (isText) return sign * collator.compare(keys.get(a), keys.get(b));
    const [x, y] = [parseFloat(keys.get(a)), parseFloat(keys.get(b))];
    // A figure that is undefined goes last in either direction.
    return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : sign * (x - y);
  });
  const body = document.createElement("tbody");
  table.tBodies[0].replaceChildren();
  for (const row of rows) body.append(row);
  table.tBodies[0].replaceWith(body);
}

for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sortBy(header));
filter.addEventListener("input", applyFilters);
metric.addEventListener("change", applyFilters);
applyFilters();
