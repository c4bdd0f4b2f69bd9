// Keeps a served page up to date, and makes the charts easy to use by touch and keyboard. The page reads without it.

const MIN_WAIT_MS = 10_000;
const MAX_WAIT_MS = 30_000;
const HIDDEN_WAIT_MS = 60_000;
/** A view that is costly to read is asked for less often: the server shares its machine with the gateway. */
const WAIT_PER_READ = 20;
/** Longer than the server's own limit on a read. */
const TIMEOUT_MS = 25_000;
/** The parts that an update replaces. The form for the period is not among them, so typing is never lost. */
const REGIONS = ["scope", "brief", "verdict", "history"];

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const all = (/** @type {string} */ selector, /** @type {ParentNode} */ within = document) =>
  /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);
const closest = (/** @type {EventTarget | null} */ target, /** @type {string} */ selector) =>
  /** @type {HTMLElement | null} */ (target instanceof Element ? target.closest(selector) : null);

let timer = 0;
let isUpdating = false;
/** The bar that was picked before the current touch began. @type {Element | null} */
let pickedBefore = null;
let isTouch = false;

async function update() {
  if (isUpdating) return;
  clearTimeout(timer);
  isUpdating = true;
  const start = performance.now();
  let wait = MIN_WAIT_MS;
  // A server that hangs must not look live for as long as the timeout lasts.
  const overdue = setTimeout(() => markStale("gwhealth is slow to answer"), MIN_WAIT_MS);
  try {
    // Leaves out a user name and password in the address, which fetch refuses.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (fresh.getElementById("verdict")) show(fresh);
    else markStale(`The server answers with status ${response.status}`);
    // A read that timed out is bad news, which must not slow the next look.
    if (response.ok) wait = Math.min(Math.max(wait, (performance.now() - start) * WAIT_PER_READ), MAX_WAIT_MS);
  } catch {
    markStale("gwhealth does not answer");
  }
  clearTimeout(overdue);
  isUpdating = false;
  timer = setTimeout(update, document.hidden ? HIDDEN_WAIT_MS : wait);
}

function markStale(/** @type {string} */ cause) {
  const since = byId("freshness").dataset.time;
  byId("freshness").textContent = `Stale since ${since}`;
  byId("stale").textContent = `Stale: this is the last view, from ${since}. ${cause}. Trying again…`;
  byId("stale").hidden = false;
  document.body.classList.add("stale");
  document.title = document.title.replace(/^(Stale · )?/, "Stale · ");
  setIcon(document.querySelector("link")?.href.replace(/fill='\w+'/, "fill='grey'") ?? "");
}

function setIcon(/** @type {string} */ href) {
  const icon = document.querySelector("link");
  if (icon && icon.href !== href) icon.href = href;
}

function markLive(/** @type {Document} */ page) {
  const time = page.getElementById("freshness")?.dataset.time;
  byId("freshness").dataset.time = time;
  byId("freshness").textContent = `Live · updated ${time}`;
  byId("stale").hidden = true;
  document.body.classList.remove("stale");
  document.body.classList.add("live");
  document.title = page.title;
  setIcon(page.querySelector("link")?.href ?? "");
}

function show(/** @type {Document} */ fresh) {
  // After an upgrade, the new markup needs the new style sheet and script.
  const policy = (/** @type {Document} */ page) => page.querySelector("meta[http-equiv]")?.getAttribute("content");
  if (policy(fresh) !== policy(document)) return location.reload();
  markLive(fresh);
  byId("problem").replaceWith(fresh.getElementById("problem") ?? "");
  for (const id of REGIONS) {
    const region = fresh.getElementById(id);
    // With no history in the answer, the old one stays, greyed, below the reason.
    byId(id)?.classList.toggle("outdated", !region);
    if (region && !byId(id)) byId("end").before(region);
    else if (region && (id !== "history" || !isSelecting(byId(id)))) replace(byId(id), region);
  }
  prepare();
}

function isSelecting(/** @type {Element} */ region) {
  const selection = getSelection();
  const isSelected = selection !== null && !selection.isCollapsed && region.contains(selection.anchorNode);
  if (isSelected) byId("freshness").textContent += " · history is paused while text is selected";
  return isSelected;
}

/** Replaces a region, and keeps what was opened, typed, picked and focused in it. */
function replace(/** @type {HTMLElement} */ old, /** @type {HTMLElement} */ fresh) {
  const [focused, picked] = [document.activeElement, old.querySelector(".picked")];
  const [refocused, repicked] = [focused, picked].map((element) => counterpart(element, old, fresh));
  for (const details of all("details[open]", old)) fresh.querySelector(`#${details.id}`)?.setAttribute("open", "");
  const [field, freshField] = [old, fresh].map((region) => region.querySelector(".find"));
  if (field && freshField) {
    // A field that leaves the document loses the keyboard, so the region is renewed around it.
    const parts = [...fresh.children];
    for (const part of [...old.children]) if (part !== field) part.remove();
    field.before(...parts.slice(0, parts.indexOf(freshField)));
    field.after(...parts.slice(parts.indexOf(freshField) + 1));
    old.className = fresh.className;
  } else old.replaceWith(fresh);
  refocused?.focus({ preventScroll: true });
  if (repicked) pick(repicked);
}

/** The element of a fresh region that stands for one of the old: it has the same id, or the same link. */
function counterpart(/** @type {Element | null} */ element, /** @type {Element} */ old, /** @type {Element} */ fresh) {
  if (!element || !old.contains(element)) return undefined;
  const key = (/** @type {Element} */ it) => `${it.closest("[id]")?.id} ${it.tagName} ${it.getAttribute("href")}`;
  return all("a, summary, button", fresh).find((other) => key(other) === key(element));
}

/** Shows a bar's figures beside it. */
function pick(/** @type {HTMLElement} */ bar) {
  unpick();
  const figure = /** @type {HTMLElement} */ (bar.closest("figure"));
  const readout = figure.appendChild(document.createElement("div"));
  const [box, around] = [bar, figure].map((element) => element.getBoundingClientRect());
  readout.className = box.x > around.x + around.width / 2 ? "readout left" : "readout";
  readout.textContent = bar.getAttribute("aria-label");
  const href = bar.getAttribute("href");
  if (href && isTouch) readout.append(Object.assign(document.createElement("a"), { href, textContent: "Zoom in" }));
  bar.classList.add("picked");
}

function unpick() {
  document.querySelector(".readout")?.remove();
  document.querySelector(".picked")?.classList.remove("picked");
}

function pickAt(/** @type {PointerEvent} */ event) {
  const target = document.elementFromPoint(event.clientX, event.clientY);
  const bar = closest(target, ".bar");
  isTouch = event.pointerType === "touch";
  if (bar) pick(bar);
  else if (!closest(target, ".readout")) unpick();
}

/** Hides the rows of routes, models and deployments whose names lack the typed text. */
function find() {
  const text = /** @type {HTMLInputElement | null} */ (byId("find"))?.value.trim().toLowerCase() ?? "";
  for (const name of all(".subjects td.name")) {
    const row = /** @type {HTMLElement} */ (name.parentElement);
    row.hidden = !name.textContent?.toLowerCase().includes(text);
    if (text && !row.hidden) row.closest("details")?.setAttribute("open", "");
  }
}

/** Readies markup that has just arrived. */
function prepare() {
  // The readout takes the place of the browser's tooltip, and each chart is one stop for the Tab key.
  for (const title of all(".bar > title")) {
    const bar = /** @type {Element} */ (title.parentElement);
    bar.setAttribute("aria-label", title.textContent ?? "");
    bar.setAttribute("tabindex", bar.nextElementSibling ? "-1" : "0");
    title.remove();
  }
  for (const button of all("button.copy")) button.hidden = !navigator.clipboard;
  for (const field of all(".find")) field.hidden = false;
  const address = location.origin + location.pathname.replace(/health\/ui\/?$/, "v1/events");
  byId("ingest")?.replaceChildren(address);
  find();
  noteScroll();
}

function noteScroll() {
  document.body.classList.toggle("scrolled", (document.querySelector("h1")?.getBoundingClientRect().top ?? 0) < 0);
}

addEventListener("scroll", noteScroll);
addEventListener("pointermove", pickAt);
addEventListener("pointerdown", (event) => {
  pickedBefore = document.querySelector(".picked");
  pickAt(event);
});
addEventListener("click", (event) => {
  // A bar is too thin to hit with a finger, so the first tap only shows which one was hit.
  const bar = closest(event.target, ".bar");
  if (bar && isTouch && event.detail > 0 && bar !== pickedBefore) event.preventDefault();
  const button = closest(event.target, "button.copy");
  const command = button?.previousElementSibling?.textContent;
  if (command) navigator.clipboard.writeText(command).then(() => button.replaceChildren("Copied"));
});
addEventListener("focusin", (event) => {
  const bar = closest(event.target, ".bar");
  if (bar?.matches(":focus-visible")) pick(bar);
});
addEventListener("keydown", (event) => {
  const bar = closest(event.target, ".bar");
  if (event.key === "Escape" || event.key === "Tab") unpick();
  if (!bar || event.altKey || event.metaKey) return;
  const bars = all(".bar", bar.parentElement ?? document);
  /** @type {Record<string, number>} */
  const places = { ArrowLeft: bars.indexOf(bar) - 1, ArrowRight: bars.indexOf(bar) + 1, Home: 0, End: bars.length - 1 };
  if (!(event.key in places)) return;
  event.preventDefault();
  bars[places[event.key]]?.focus();
});
addEventListener("input", find);
addEventListener("beforeprint", () => {
  for (const details of all("details.more")) details.setAttribute("open", "");
});

prepare();
if (byId("freshness").dataset.time) {
  markLive(document);
  timer = setTimeout(update, MIN_WAIT_MS);
  // Timers stand still while a phone sleeps or the page waits behind the Back button.
  addEventListener("online", update);
  addEventListener("pageshow", (event) => event.persisted && update());
  document.addEventListener("visibilitychange", () => document.hidden || update());
}
