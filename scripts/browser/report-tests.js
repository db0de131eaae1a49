// End-to-end tests of the report of a synthetic run. Start them with the `run` script in this directory.

import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";
import {
  captureCopiedText,
  captureSavedChartText,
  clickLink,
  emulatePrintMedia,
  findOverflowingTables,
  getControlValue,
  getJoinedText,
  getTexts,
  getViewportTop,
  getVisibleCases,
  getVisibleText,
  setControl,
  waitUntilReady,
} from "./page-helpers.js";

const getSamplePath = (name) => join(process.env.SAMPLE_DIRECTORY, name);
const IDLE_CASE = "#case-task-idle-workers-1";
const PHONE_VIEWPORT = { width: 360, height: 740 };

const testCases = [];
const defineTest = (name, testBody, options = {}) => testCases.push({ name, testBody, ...options });

// Registers every test case for one browser. A test also fails on any page error, which includes any
// network request, because the page's content security policy forbids them.
export async function registerTests(launchOptions) {
  const browser = await puppeteer.launch(launchOptions);
  after(() => browser.close());
  for (const { name, testBody, file = "index.html", urlSuffix = "", width = 1280, height = 800 } of testCases) {
    test(`${launchOptions.browser}: ${name}`, async () => {
      const page = await browser.newPage();
      const errors = [];
      page.on("pageerror", (error) => errors.push(error.message));
      page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
      await page.setViewport({ width, height });
      await page.goto(pathToFileURL(getSamplePath(file)).href + urlSuffix);
      await waitUntilReady(page);
      await testBody(page);
      await page.close();
      assert.deepEqual(errors, []);
    });
  }
}

for (const [device, viewport] of [["laptop", {}], ["phone", PHONE_VIEWPORT]]) {
  defineTest(`fits all key findings in the first ${device} viewport`, async (page) => {
    const countBelowViewport = (cards) => cards.filter((card) => card.getBoundingClientRect().bottom > innerHeight).length;
    assert.equal((await getTexts(page, ".findings h3")).length, 6);
    assert.equal(await page.$$eval(".findings li", countBelowViewport), 0);
    assert.match(await getVisibleText(page, "#findings"), /monoio is 4.\d times faster/);
  }, viewport);
}

for (const urlSuffix of ["", IDLE_CASE]) {
  defineTest(`decompresses charts and tables of a large page${urlSuffix && ", and scrolls to the URL hash"}`, async (page) => {
    await page.waitForSelector(`${IDLE_CASE} figure button.save`);
    assert.deepEqual(await getTexts(page, "[data-fragment]"), []);
    assert.match(await getJoinedText(page, `${IDLE_CASE} table`), /smol/);
    if (urlSuffix) assert.ok(Math.abs(await getViewportTop(page, IDLE_CASE)) < 150);

    // compio is not a subject of this case, which therefore falls back to its planned baseline.
    const claimSelector = "#case-task-more-size-0-workers-1 .claim";
    const initialClaim = await getJoinedText(page, claimSelector);
    await setControl(page, "baseline", "tokio-local");
    assert.notEqual(await getJoinedText(page, claimSelector), initialClaim);
    await setControl(page, "baseline", "compio");
    assert.equal(await getJoinedText(page, claimSelector), initialClaim);
  }, { file: "large/index.html", urlSuffix });
}

defineTest("filters the matrix and the cases, and restores the filters from the URL", async (page) => {
  await setControl(page, "filter", "SPAWN");
  await setControl(page, "workers", "2");
  for (const shouldReload of [false, true]) {
    if (shouldReload) await page.reload();
    await waitUntilReady(page);
    for (const selector of ["tr[data-case]", "#cases article", ".findings [data-case]"]) {
      assert.deepEqual(await getVisibleCases(page, selector), ["task/spawn workers=2"]);
    }
  }
});

defineTest("filters by keyword", async (page) => {
  for (const [keyword, job] of [["network", "net/echo"], ["latency", "time/lateness"], ["memory", "task/idle"]]) {
    await setControl(page, "filter", keyword);
    const visibleCases = await getVisibleCases(page, "tr[data-case]");
    assert.ok(visibleCases.includes(`${job} workers=1`) && !visibleCases.includes("cpu/matmul workers=1"), keyword);
  }
});

defineTest("updates verdicts, findings, claims and migration when the baseline changes", async (page) => {
  const getIdleVerdicts = async () => (await getTexts(page, 'tr[data-case="task/idle workers=1"] td i')).slice(0, 4);
  assert.deepEqual(await getIdleVerdicts(), ["baseline", "tie", "better", "better"]);
  await setControl(page, "baseline", "smol");
  await setControl(page, "to", "compio");
  assert.deepEqual(await getIdleVerdicts(), ["worse", "worse", "worse", "baseline"]);
  assert.match(await getJoinedText(page, "#findings h2"), /against smol/);
  assert.match(await getJoinedText(page, `${IDLE_CASE} .claim`), /^Against smol/);
  assert.match(
    await getJoinedText(page, "#migration-details"),
    /^Migrating from smol to compio.*You gain.*You lose.*No verdict.*wrong checksum/,
  );
});

defineTest("restores the previous view on history navigation", async (page) => {
  await setControl(page, "baseline", "async-std");
  await clickLink(page, `td a[href="${IDLE_CASE}"]`);
  await setControl(page, "baseline", "smol");
  await page.evaluate(() => history.back());
  await page.waitForFunction(() => document.getElementById("baseline-name").textContent === "async-std");
  assert.equal(await getControlValue(page, "baseline"), "async-std");
});

defineTest("reproduces the view from a shared URL", async (page) => {
  await clickLink(page, `.findings a[href="${IDLE_CASE}"]`);
  await setControl(page, "filter", "net/");
  const url = await page.evaluate(() => location.href);
  const expectedTop = await getViewportTop(page, "#cases");
  await page.goto("about:blank");
  await page.goto(url);
  await waitUntilReady(page);
  assert.ok(Math.abs(expectedTop) < 100 && Math.abs((await getViewportTop(page, "#cases")) - expectedTop) < 5);
});

defineTest("keeps the filter after a section link, and applies it to the findings", async (page) => {
  await setControl(page, "filter", "net/");
  await clickLink(page, 'nav a[href="#scaling"]');
  assert.equal(await getControlValue(page, "filter"), "net/");
  assert.ok(Math.abs(await getViewportTop(page, "#scaling")) < 100);
  assert.deepEqual((await getVisibleCases(page, ".findings [data-case]")).map((name) => name.slice(0, 4)), ["net/", "net/"]);
});

defineTest("preserves the scroll position of a case when controls change", async (page) => {
  const isNearViewportTop = (selector) => Math.abs(document.querySelector(selector).getBoundingClientRect().top) < 100;
  await page.waitForFunction(isNearViewportTop, {}, IDLE_CASE);
  const initialTop = await getViewportTop(page, IDLE_CASE);
  for (const [name, value] of [["baseline", "smol"], ["filter", "t"], ["filter", "task"]]) {
    await setControl(page, name, value);
    assert.ok(Math.abs((await getViewportTop(page, IDLE_CASE)) - initialTop) < 5, `${name}=${value}`);
  }
}, { urlSuffix: IDLE_CASE });

for (const [baseline, width] of [["glommio", 1032], ["threads", 703]]) {
  defineTest(`prints every column and the active filter on A4 paper ${width} px wide`, async (page) => {
    await emulatePrintMedia(page);
    assert.deepEqual(await findOverflowingTables(page), []);
    await setControl(page, "filter", "net/");
    assert.match(await getVisibleText(page, "main"), /^Filtered by "net\/": 6 of/);
  }, { urlSuffix: `?baseline=${baseline}`, width });
}

for (const width of [1280, 1920]) {
  defineTest(`fits every table without scrolling at ${width} px`, async (page) => {
    assert.deepEqual(await findOverflowingTables(page), []);
  }, { width });
}

defineTest("shows a scroll hint on a wide table on a phone", async (page) => {
  const hint = await page.$eval(`${IDLE_CASE} .scroll`, (container) => getComputedStyle(container, "::before").content);
  assert.match(hint, /Scroll sideways/);
}, PHONE_VIEWPORT);

defineTest("labels the CSV download with the baseline of its ratios", async (page) => {
  const { label, url } = await page.$eval(".download", (link) => ({ label: link.textContent, url: link.href }));
  assert.match(label, /ratios to tokio$/);
  assert.equal(await (await fetch(url)).text(), await readFile(getSamplePath("summary.csv"), "utf8"));
}, { urlSuffix: "?baseline=smol" });

defineTest("sorts by any subject's advantage, and restores the planned order", async (page) => {
  const getRowOrder = () => getVisibleCases(page, "tr[data-case]");
  const plannedOrder = await getRowOrder();
  await setControl(page, "sort", "glommio");
  assert.equal((await getRowOrder())[0], "time/lateness workers=1");
  await setControl(page, "sort", "tokio");
  assert.match((await getRowOrder())[0], /^mixed\/starvation/);
  await setControl(page, "sort", "");
  assert.deepEqual(await getRowOrder(), plannedOrder);
});

defineTest("keeps the runs of a case adjacent when sorting", async (page) => {
  const rowOrder = await getVisibleCases(page, "tr[data-case]");
  assert.ok(rowOrder.length > new Set(rowOrder).size);
  assert.ok(rowOrder.every((name, index) => rowOrder.indexOf(name) >= index - 1));
  assert.match(await getJoinedText(page, "#findings"), /Of 28 verdicts that the runs share: 0 reversed, 0 moved/);
}, { file: "several.html", urlSuffix: "?sort=glommio" });

defineTest("copies the output of `runoff cite` and the rerun command", async (page) => {
  assert.equal(await captureCopiedText(page, `${IDLE_CASE} .cite`), await readFile(getSamplePath("citation.md"), "utf8"));
  assert.equal(await captureCopiedText(page, `${IDLE_CASE} .copy`), "runoff run task/idle");
}, { urlSuffix: "?baseline=smol&sort=nobody" });

defineTest("saves a chart with its provenance, legend and omitted subjects", async (page) => {
  const idleChartText = await captureSavedChartText(page, `${IDLE_CASE} .save`);
  assert.match(idleChartText, /^task\/idle workers=1: memory per task.*glommio.*run a1b2c3d4e5f6/);
  const partialChartText = await captureSavedChartText(page, "#case-task-spawn-suspend-yes-workers-1 .save");
  assert.match(partialChartText, /Left out: monoio \(unsupported\), compio \(failed\)/);
  assert.match(await captureSavedChartText(page, "#timelines .save"), /The games are sequential.*holds its thread.*waiting/);
});

defineTest("stacks a job's timelines, with the legend in the color of the bars", async (page) => {
  const panels = await page.$$eval("#timelines details[open] svg", (charts) =>
    charts.map((chart) => ({
      left: chart.getBoundingClientRect().left,
      coloredPathCount: chart.querySelectorAll('path[stroke="#0072B2"]').length,
    })));
  const expectedPanel = { left: panels[0].left, coloredPathCount: 2 };
  assert.deepEqual(panels, [expectedPanel, expectedPanel]);
});

defineTest("shows chart values in tooltips, including ideal scaling", async (page) => {
  const tooltip = await page.$eval(`${IDLE_CASE} svg g polyline`, (polyline) => {
    polyline.scrollIntoView({ block: "center" });
    const { left, right, top, bottom } = polyline.getBoundingClientRect();
    return document.elementFromPoint((left + right) / 2, (top + bottom) / 2).textContent;
  });
  assert.match(tooltip, /^tokio: 4\d\d B \(/);
  assert.match(await getJoinedText(page, "#scaling svg title"), /ideal: 1, 2, 4/);
}, { urlSuffix: IDLE_CASE });

defineTest("draws chart labels without clipping or overlap", async (page) => {
  await page.addStyleTag({ content: "article { content-visibility: visible !important }" });
  const misplacedLabels = await page.evaluate(() => {
    for (const details of document.querySelectorAll("details")) details.open = true;
    const getOverlapWidth = (box, otherBox) => Math.min(box.right, otherBox.right) - Math.max(box.left, otherBox.left);
    const getOverlapHeight = (box, otherBox) => Math.min(box.bottom, otherBox.bottom) - Math.max(box.top, otherBox.top);
    return [...document.querySelectorAll("svg")].flatMap((svg) => {
      const chartBox = svg.getBoundingClientRect();
      const labels = [...svg.querySelectorAll("text")];
      const boxes = labels.map((label) => label.getBoundingClientRect());
      const isClipped = (box) => getOverlapWidth(box, chartBox) < box.width - 1 || getOverlapHeight(box, chartBox) < box.height - 1;
      const isOverlapping = (box) =>
        boxes.some((otherBox) => otherBox !== box && getOverlapWidth(box, otherBox) > 1 && getOverlapHeight(box, otherBox) > 2);
      return labels.filter((_, index) => isClipped(boxes[index]) || isOverlapping(boxes[index])).map((label) => label.textContent);
    });
  });
  assert.deepEqual(misplacedLabels, []);
});

defineTest("shows results and hides controls without scripts", async (page) => {
  const scriptlessPath = getSamplePath(`scriptless-${process.pid}.html`);
  await writeFile(scriptlessPath, (await readFile(getSamplePath("index.html"), "utf8")).replace(/<script.*<\/script>/s, ""));
  await page.goto(pathToFileURL(scriptlessPath).href);
  assert.ok((await getVisibleCases(page, "tr[data-case]")).includes("task/idle workers=1"));
  assert.equal((await getVisibleCases(page, ".findings [data-case]")).length, 6);
  assert.deepEqual(await getVisibleCases(page, "#controls, button, select"), []);
});

for (const file of ["index.html", "several.html"]) {
  defineTest(`fits ${file} in a phone's width`, async (page) => {
    await setControl(page, "baseline", "glommio");
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  }, { file, ...PHONE_VIEWPORT });
}
