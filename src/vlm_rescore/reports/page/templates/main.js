// Shows the view that the address names, and turns each action of the reader into a new address.

const CONTROLS = ["find", "only", "group", "sort"];
const TYPING_PAUSE_MS = 150;
let typingTimer;
let drawnView; // the settings with which the overview was last drawn
let overviewPosition; // the focus and scroll position to restore when the reader returns to the overview

// Shows the overview, a run or a pair of runs, as the address says, and keeps the keyboard focus in a sensible place.
async function show() {
  const view = address.read();
  const focused = document.activeElement;
  const [overview, page] = [byId("overview"), byId("page")];
  Object.assign(document.documentElement.dataset, { space: spaceOf(view), theme: view.theme ?? "", all: view.all ?? "" });
  byId("space").value = spaceOf(view);
  for (const key of [...CONTROLS, "theme", "all"]) {
    const isBeingTyped = key === "find" && typingTimer;
    if (!isBeingTyped && byId(key).value !== (view[key] ?? "")) byId(key).value = view[key] ?? "";
  }

  if (view.run) {
    const content = await (view.baseline ? pairPage : runPage)(view);
    if (JSON.stringify(view) !== JSON.stringify(address.read())) return;
    if (!overview.hidden) overviewPosition = { focused, scrollY };
    const back = html("a", { href: address.with({ run: "", baseline: "" }) }, "← All runs");
    page.replaceChildren(html("div", {}, html("p", { class: "for-screen" }, back), content));
    [overview.hidden, page.hidden] = [true, false];
    const sameControl = byId(focused.id);
    if (sameControl?.checkVisibility()) return sameControl.focus();
    scrollTo(0, 0);
    return page.querySelector("h2").focus({ preventScroll: true });
  }

  const wanted = JSON.stringify([spaceOf(view), view.all, CONTROLS.map((key) => view[key])]);
  if (wanted !== drawnView) drawOverview(view);
  drawnView = wanted;
  for (const checkbox of overview.querySelectorAll(".runs input")) checkbox.checked = checkbox.value === view.baseline;
  const isReturn = overview.hidden;
  [overview.hidden, page.hidden] = [false, true];
  if (isReturn && overviewPosition) {
    overviewPosition.focused.focus({ preventScroll: true });
    scrollTo(0, overviewPosition.scrollY);
  } else byId(focused.id)?.focus({ preventScroll: true });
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
  if (link) link.href = address.with({ run: new URLSearchParams(link.hash.slice(1)).get("run"), baseline: "" });
});

// The text is selected first, so that it can be copied by hand where the page may not use the clipboard.
addEventListener("click", ({ target }) => {
  if (target.dataset?.section) byId(target.dataset.section).focus();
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
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input[type=search], select")) return;
  event.preventDefault();
  goTo("find");
});

// A printout cannot be scrolled or unfolded. So wide tables are split, and folded parts are opened if the reader asked for them.
addEventListener("beforeprint", () => {
  const folded = !address.read().all && !address.read().run ? [] : document.querySelectorAll("details:not([open])");
  for (const element of folded) element.open = true;
  if (!address.read().run) drawOverview(address.read(), true);
  addEventListener("afterprint", () => {
    for (const element of folded) element.open = false;
    drawnView = undefined;
    show();
  }, { once: true });
});

history.scrollRestoration = "manual";
addEventListener("hashchange", show);
show();
