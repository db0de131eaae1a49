// Queries and actions on a report page that work in both Chromium and Firefox.

export const getTexts = (page, selector) =>
  page.$$eval(selector, (elements) => elements.map((element) => element.textContent));
export const getJoinedText = async (page, selector) => (await getTexts(page, selector)).join(" ");
export const getVisibleText = (page, selector) => page.$eval(selector, (element) => element.innerText);
export const getControlValue = (page, name) => page.$eval(`[name=${name}]`, (control) => control.value);
export const getViewportTop = (page, selector) =>
  page.$eval(selector, (element) => Math.round(element.getBoundingClientRect().top));
export const clickLink = (page, selector) => page.$eval(selector, (link) => link.click());

// The case name of each visible element that matches `selector`.
export const getVisibleCases = (page, selector) =>
  page.$$eval(selector, (elements) =>
    elements.filter((element) => element.checkVisibility()).map((element) => element.dataset.case));

export const waitUntilReady = (page) => page.waitForSelector("#controls:not([hidden])");

// Sets the control `name` to `value`, and waits until the URL reflects it. The URL omits an empty value.
export async function setControl(page, name, value) {
  const dispatchInput = (control, value) => {
    control.focus();
    control.value = value;
    control.dispatchEvent(new Event("input", { bubbles: true }));
  };
  await page.$eval(`[name=${name}]`, dispatchInput, value);
  const isInUrl = (name, expected) => (new URLSearchParams(location.search).get(name) ?? "") === expected;
  await page.waitForFunction(isInUrl, {}, name, value);
}

// Clicks the button at `selector`, and returns the text that it writes to the clipboard.
export const captureCopiedText = (page, selector) =>
  page.$eval(selector, (button) => new Promise((resolve) => {
    navigator.clipboard.writeText = async (text) => resolve(text);
    button.click();
  }));

// Clicks the button at `selector`, and returns the text of the SVG file that it downloads.
export const captureSavedChartText = (page, selector) =>
  page.$eval(selector, (button) => new Promise((resolve) => {
    HTMLAnchorElement.prototype.click = function () {
      const chart = new DOMParser().parseFromString(decodeURIComponent(this.href.split(",")[1]), "image/svg+xml");
      resolve([...chart.querySelectorAll("parsererror, text")].map((element) => element.textContent).join(" "));
    };
    button.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  }));

// Applies the page's print style rules in place of its screen rules.
export const emulatePrintMedia = (page) =>
  page.evaluate(() => {
    for (const { media } of [...document.styleSheets[0].cssRules].filter((rule) => rule.media)) {
      media.mediaText = media.mediaText.replace(/^screen.*/, "not all").replace("print", "all");
    }
    dispatchEvent(new Event("beforeprint"));
  });

// The first characters of each table that is wider than its container.
export const findOverflowingTables = (page) =>
  page.$$eval(".scroll", (containers) => {
    for (const article of document.querySelectorAll("article")) article.style.contentVisibility = "visible";
    return containers
      .filter((container) => container.scrollWidth > container.clientWidth + 1)
      .map((container) => container.textContent.slice(0, 60));
  });
