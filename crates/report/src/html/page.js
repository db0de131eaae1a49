// Filters, sorts and swaps content that was rendered with the page. It computes no statistics.

// The sort key of a row in which the selected subject has no verdict, which sorts it last.
const MISSING_ADVANTAGE = -1e9;
// The last section or article that starts above this viewport offset is the scroll anchor.
const SCROLL_ANCHOR_OFFSET_PX = 100;
const COPY_FEEDBACK_MS = 2000;
const FRAGMENTS_PER_TASK = 16;
const SVG_MARGIN_PX = 12;
const SVG_SCALE = 1.5;
// The estimated width of a character, as a fraction of the font size.
const CHARACTER_WIDTH_EM = 0.66;

const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const getById = (id) => document.getElementById(id);
const getHashTarget = () => getById(location.hash.slice(1));
const getViewportTop = (element) => element.getBoundingClientRect().top;

const form = getById("controls");
const { filter: filterField, workers: workersField, baseline: baselineField, sort: sortField, to: targetField } = form.elements;
const fields = [filterField, workersField, baselineField, sortField, targetField].filter(Boolean);
const defaultValues = new Map(fields.map((field) => [field, field.value]));

// A promise of the view of each baseline that has been requested, by baseline index.
const baselineViewCache = [];
let currentView;

async function decompressJson(element) {
  if (!element) return { slots: {}, migrations: [] };
  const compressedBytes = Uint8Array.fromBase64(element.textContent);
  return new Response(new Blob([compressedBytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const getBaselineView = (index) => (baselineViewCache[index] ??= loadBaselineView(index));

// Only the view at index 0 is complete. The others store their differences from it.
async function loadBaselineView(index) {
  const [defaultView, storedView] = await Promise.all([
    index ? getBaselineView(0) : {},
    decompressJson(queryAll("script.baseline-view")[index]),
  ]);
  const mergeEntries = (key) => ({ ...defaultView[key], ...storedView[key] });
  return { slots: mergeEntries("slots"), citations: mergeEntries("citations"), migrations: storedView.migrations };
}

function fillSlots(htmlById) {
  for (const [id, html] of Object.entries(htmlById)) {
    if (getById(id)) getById(id).innerHTML = html;
  }
}

// The rows of one case stay adjacent: its metrics, and its runs on a side-by-side page.
function sortRows() {
  if (!sortField.value) return;
  const getAdvantage = (row) => Number(row.dataset.advantages.split(",")[sortField.selectedIndex - 1] || MISSING_ADVANTAGE);
  for (const tableBody of queryAll("#matrix .matrix tbody")) {
    const rowGroups = [...Map.groupBy(tableBody.rows, (row) => row.dataset.case).values()];
    tableBody.append(...rowGroups.sort((left, right) => getAdvantage(right[0]) - getAdvantage(left[0])).flat());
  }
}

function filterCases() {
  const searchTerms = filterField.value.toLowerCase().split(/\s+/);
  for (const element of queryAll("[data-case]")) {
    const { case: caseNames, keywords, workers: workerCounts } = element.dataset;
    const matchesTerms = (name) => searchTerms.every((term) => `${name} ${keywords}`.toLowerCase().includes(term));
    const matchesWorkers = !workersField.value || workerCounts.split(" ").includes(workersField.value);
    element.hidden = !(matchesWorkers && caseNames.split("\n").some(matchesTerms));
  }
  const findVisibleCases = (root) => queryAll("[data-case]:not([hidden])", root);
  for (const group of queryAll("[data-first-match-only]")) {
    findVisibleCases(group).forEach((card, index) => (card.hidden = index > 0));
  }
  for (const group of queryAll("[data-group]")) group.hidden = !findVisibleCases(group).length;
  for (const section of queryAll("section:has([data-case])")) {
    section.classList.toggle("empty", !findVisibleCases(section).length);
  }
  updateFilterStatus();
}

function updateFilterStatus() {
  const countCases = (selector) => new Set(queryAll(selector).map((row) => row.dataset.case)).size;
  const status = `${countCases("#matrix [data-case]:not([hidden])")} of ${countCases("#matrix [data-case]")} cases`;
  getById("case-count").value = status;
  const activeFilters = [
    filterField.value && `"${filterField.value}"`,
    workersField.value && `workers=${workersField.value}`,
  ].filter(Boolean);
  getById("filter-notice").textContent = activeFilters.length ? `Filtered by ${activeFilters.join(" and ")}: ${status}.` : "";
}

// Applies the controls. The scroll anchor keeps its viewport position, whatever changes above it.
async function updatePage({ isFilterOnly = false } = {}) {
  const baselineIndex = baselineField.selectedIndex;
  const view = await getBaselineView(baselineIndex);
  if (baselineIndex !== baselineField.selectedIndex) return;
  const scrollAnchor = scrollY > 0 && queryAll("main > section, article:not([hidden])")
    .findLast((element) => getViewportTop(element) < SCROLL_ANCHOR_OFFSET_PX);
  const previousTop = scrollAnchor && getViewportTop(scrollAnchor);
  if (!isFilterOnly || currentView !== view) {
    // The initial HTML already contains the default view, except for its alternate cards.
    const isPrerendered = !currentView && baselineIndex === 0;
    currentView = view;
    fillSlots(isPrerendered ? { "findings-list": view.slots["findings-list"] } : view.slots);
    fillSlots({ "migration-details": view.migrations[targetField?.selectedIndex] });
    sortRows();
  }
  filterCases();
  if (scrollAnchor) {
    if (scrollAnchor.hidden) scrollAnchor.parentElement.scrollIntoView();
    else scrollBy(0, getViewportTop(scrollAnchor) - previousTop);
  }
}

function saveControlsToUrl() {
  const url = new URL(location);
  for (const field of fields) {
    if (field.value === defaultValues.get(field)) url.searchParams.delete(field.name);
    else url.searchParams.set(field.name, field.value);
  }
  if (getHashTarget()?.hidden) url.hash = getHashTarget().parentElement.id;
  if (url.href !== location.href) history.replaceState(null, "", url);
}

async function restoreControlsFromUrl() {
  const parameters = new URLSearchParams(location.search);
  const serializeFields = () => fields.map((field) => field.value).join();
  const previousValues = serializeFields();
  for (const field of fields) {
    field.value = parameters.get(field.name) ?? defaultValues.get(field);
    if (field.selectedIndex < 0) field.value = defaultValues.get(field);
  }
  if (currentView && previousValues === serializeFields()) return;
  await updatePage();
  saveControlsToUrl();
  getHashTarget()?.scrollIntoView();
}

async function copyToClipboard(button, text) {
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), COPY_FEEDBACK_MS);
  } catch {
    // The Clipboard API is unavailable over plain HTTP, so the text is selected in a text area instead.
    const textArea = Object.assign(document.createElement("textarea"), { value: text, rows: 12 });
    button.closest("article").querySelector("textarea")?.remove();
    button.parentElement.after(textArea);
    textArea.select();
  }
}

// Downloads the chart of `figure` with its case, title and provenance, since it is read without the page.
function saveChart(figure) {
  const article = figure.closest("article");
  const chart = figure.querySelector("svg").cloneNode(true);
  const [width, height] = ["width", "height"].map((attribute) => Number(chart.getAttribute(attribute)));
  const appendElement = (parent, tag, attributes) => {
    const element = parent.appendChild(document.createElementNS(chart.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  };
  const svg = appendElement(new DocumentFragment(), "svg", { "font-family": "sans-serif", color: "#111" });
  appendElement(svg, "rect", { width: "100%", height: "100%", fill: "#fff" });
  let y = 8;
  const appendWrappedText = (text, fontSize, fontWeight) => {
    const linePattern = new RegExp(`\\S.{0,${Math.floor(width / fontSize / CHARACTER_WIDTH_EM)}}(?=\\s|$)|\\S+`, "g");
    for (const line of text.match(linePattern) ?? []) {
      y += fontSize + 4;
      appendElement(svg, "text", { x: SVG_MARGIN_PX, y, "font-size": fontSize, "font-weight": fontWeight }).textContent = line;
    }
  };
  const getCaptionText = (tag) => figure.querySelector(`figcaption ${tag}`).textContent;
  const title = `${article.querySelector("h3").textContent}: ${getCaptionText("b")}`;
  appendWrappedText(title, 12, "bold");
  appendWrappedText(getCaptionText("small"), 9, "normal");
  appendElement(svg, "g", { transform: `translate(${SVG_MARGIN_PX} ${y + 4})` }).append(chart);
  y += height + 6;
  appendWrappedText(getById(`run-${article.dataset.run}`).dataset.provenance, 8, "normal");
  const totalWidth = width + 2 * SVG_MARGIN_PX;
  const totalHeight = y + SVG_MARGIN_PX;
  svg.setAttribute("viewBox", `0 0 ${totalWidth} ${totalHeight}`);
  svg.setAttribute("width", SVG_SCALE * totalWidth);
  svg.setAttribute("height", SVG_SCALE * totalHeight);

  const href = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}`;
  const download = `${title.replace(/[^a-z0-9]+/gi, "-")}.svg`;
  Object.assign(document.createElement("a"), { href, download }).click();
}

// Inserts the compressed charts and tables of a large page, and adds a save button to every chart.
// With `isIncremental`, it yields to the event loop so that the page stays responsive.
async function insertFragments({ isIncremental }) {
  const fragments = await decompressJson(getById("fragments"));
  for (const [index, placeholder] of queryAll("[data-fragment]").entries()) {
    placeholder.outerHTML = fragments[placeholder.dataset.fragment];
    if (isIncremental && index % FRAGMENTS_PER_TASK === 0) await new Promise((resolve) => setTimeout(resolve));
  }
  for (const caption of queryAll("figcaption")) {
    caption.insertAdjacentHTML("afterbegin", '<button class="save" type="button">Save SVG</button>');
  }
  filterCases();
}

for (const command of queryAll(".rerun code")) {
  command.insertAdjacentHTML("afterend", ' <button class="copy" type="button">Copy</button>');
}
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  const link = event.target.closest("a[href^='#']");
  if (button?.matches(".cite")) copyToClipboard(button, currentView.citations[button.closest("article").id]);
  if (button?.matches(".copy")) copyToClipboard(button, button.previousElementSibling.textContent);
  if (button?.matches(".save")) saveChart(button.closest("figure"));
  // A link to a hidden case clears the filters in a new history entry, so that Back restores them.
  if (link && getById(link.hash.slice(1))?.hidden) {
    event.preventDefault();
    const url = new URL(link.href);
    for (const field of [filterField, workersField]) url.searchParams.delete(field.name);
    history.pushState(null, "", url);
    restoreControlsFromUrl();
  }
});
document.addEventListener("input", async ({ target: field }) => {
  if (!fields.includes(field)) return;
  await updatePage({ isFilterOnly: field === filterField || field === workersField });
  saveControlsToUrl();
});
form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("popstate", restoreControlsFromUrl);

let detailsOpenedForPrint = [];
addEventListener("beforeprint", () => {
  detailsOpenedForPrint = queryAll(":is(header, #migration-details, #matrix) details:not([open])");
  for (const details of detailsOpenedForPrint) details.open = true;
});
addEventListener("afterprint", () => detailsOpenedForPrint.forEach((details) => (details.open = false)));

// The target of a URL hash keeps its scroll position only if all content above it is inserted first.
const canDeferFragments = getById("fragments") && !location.hash;
if (!canDeferFragments) await insertFragments({ isIncremental: false });
await restoreControlsFromUrl();
for (const control of [form, ...queryAll("button.cite, .target-selector")]) control.hidden = false;
getHashTarget()?.scrollIntoView();
if (canDeferFragments) await insertFragments({ isIncremental: true });
