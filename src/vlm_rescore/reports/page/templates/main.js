// Shows the view that the address names, and turns each action of the reader into a new address.

const CONTROLS = ["find", "only", "group", "sort"];
const TYPING_PAUSE_MS = 150;
let typingTimer;
let drawnView; // the settings with which the overview was last drawn
let overviewPosition; // the focus and scroll position to restore when the reader returns to the overview

// Shows the overview, a run or a pair of runs, as the address says.
async function show() {
  const view = address.read();
  const focused = document.activeElement;
  applySettings(view);
  if (view.run) await showRunOrPair(view, focused);
  else showOverview(view, focused);
}

// Copies the settings in `view` to the controls, and to the root element, where the style sheet reads them.
function applySettings(view) {
  const space = spaceOf(view);
  Object.assign(document.documentElement.dataset, { space, theme: view.theme ?? "", all: view.all ?? "" });
  byId("space").value = space;
  for (const key of [...CONTROLS, "theme", "all"]) {
    const isBeingTyped = key === "find" && typingTimer;
    const value = view[key] ?? "";
    if (!isBeingTyped && byId(key).value !== value) byId(key).value = value;
  }
}

// Shows the page of `view.run`, or its comparison with `view.baseline`. The focus stays on the control that was
// `focused` if the new page has it too, and otherwise moves to the heading.
async function showRunOrPair(view, focused) {
  const [overview, page] = [byId("overview"), byId("page")];
  const content = await (view.baseline ? pairPage(view) : runPage(view));
  const hasReaderMovedOn = JSON.stringify(view) !== JSON.stringify(address.read());
  if (hasReaderMovedOn) return;
  if (!overview.hidden) overviewPosition = { focused, scrollY };
  const back = html("a", { href: address.with({ run: "", baseline: "" }) }, "← All runs");
  page.replaceChildren(html("div", {}, html("p", { class: "for-screen" }, back), content));
  overview.hidden = true;
  page.hidden = false;
  const sameControl = byId(focused.id);
  if (sameControl?.checkVisibility()) {
    sameControl.focus();
  } else {
    scrollTo(0, 0);
    page.querySelector("h2").focus({ preventScroll: true });
  }
}

// Shows the overview, and redraws it if its settings changed. A reader who returns from a run's page gets the earlier
// focus and scroll position back. Otherwise the focus stays on the control that was `focused`, even if that is redrawn.
function showOverview(view, focused) {
  const overview = byId("overview");
  const wanted = JSON.stringify([spaceOf(view), view.all, CONTROLS.map((key) => view[key])]);
  if (wanted !== drawnView) drawOverview(view);
  drawnView = wanted;
  for (const checkbox of overview.querySelectorAll(".runs input")) checkbox.checked = checkbox.value === view.baseline;
  const isReturn = overview.hidden;
  overview.hidden = false;
  byId("page").hidden = true;
  if (isReturn && overviewPosition) {
    overviewPosition.focused.focus({ preventScroll: true });
    scrollTo(0, overviewPosition.scrollY);
  } else {
    byId(focused.id)?.focus({ preventScroll: true });
  }
}

fillControls();
byId("no-script").remove();
for (const key of ["only", "group", "sort", "space", "theme", "all"]) {
  byId(key).addEventListener("change", ({ target }) => address.go({ [key]: target.value }));
}
// The tables are redrawn when the typing pauses. A search adds one entry to the history, so Back undoes all of it.
byId("find").addEventListener("input", ({ target }) => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => {
    typingTimer = undefined;
    const changes = { find: target.value };
    if (address.read().find) location.replace(address.with(changes));
    else address.go(changes);
  }, TYPING_PAUSE_MS);
});
// Following a run's link keeps the other settings in the address.
addEventListener("click", (event) => {
  const link = event.target.closest("a.name");
  if (!link) return;
  const run = new URLSearchParams(link.hash.slice(1)).get("run");
  link.href = address.with({ run, baseline: "" });
});

// A section's title at the top of the page moves the focus to that section.
addEventListener("click", ({ target }) => {
  if (target.dataset?.section) byId(target.dataset.section).focus();
});

// A Copy button copies the command before it. The command stays selected, so that it can be copied by hand where the
// page may not use the clipboard.
addEventListener("click", ({ target }) => {
  if (!target.matches?.(".copy")) return;
  getSelection().selectAllChildren(target.previousElementSibling);
  target.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
});

// Returns to the overview, and moves the focus to the element `id`.
function goTo(id) {
  history.pushState(null, "", address.with({ run: "" }));
  show().then(() => byId(id).focus());
}

byId("to-runs").addEventListener("click", () => goTo("runs"));
// The "/" key jumps to the search box.
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input[type=search], select")) return;
  event.preventDefault();
  goTo("find");
});

// A printout cannot be scrolled or unfolded. So wide tables are split, and folded parts are opened on a run's page or
// if the reader chose to print everything. Both are undone after printing.
addEventListener("beforeprint", () => {
  const view = address.read();
  const folded = view.all || view.run ? document.querySelectorAll("details:not([open])") : [];
  for (const element of folded) element.open = true;
  if (!view.run) drawOverview(view, { isForPaper: true });
  addEventListener("afterprint", () => {
    for (const element of folded) element.open = false;
    drawnView = undefined;
    show();
  }, { once: true });
});

history.scrollRestoration = "manual";
addEventListener("hashchange", show);
show();
