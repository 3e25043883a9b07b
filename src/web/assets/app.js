// Refreshes the page, submits its forms and handles keyboard shortcuts.
// The server renders everything, and every page works without this file.

/** Polling intervals for content that changes without an event: tool calls and relative times. */
const POLL_INTERVAL_MS = { busy: 2000, idle: 30000 };

const notice = document.getElementById("notice");
const eventsUrl = document.getElementById("main")?.dataset.events;

/** @type {EventSource | undefined} */
let eventSource;
let pollTimer = 0;
let isLoading = false;
let isOutdated = false;

/**
 * Shows `text` in the notice until the next call.
 * An empty `text` clears only a notice with the same `cause`.
 * @param {"connection" | "form"} cause
 * @param {string} text
 */
function showNotice(cause, text) {
  if (notice && (text || notice.dataset.cause === cause)) {
    notice.dataset.cause = cause;
    notice.textContent = text;
    notice.hidden = !text;
  }
}

/**
 * Updates `old` to match `updated` with minimal DOM mutations, preserving the focus, the
 * selection, typed text and expanded `details` elements.
 * @param {Node} old
 * @param {Node} updated
 */
function patchNode(old, updated) {
  if (!(old instanceof Element && updated instanceof Element)) {
    if (old.nodeValue !== updated.nodeValue) old.nodeValue = updated.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...updated.getAttributeNames()])) {
    const value = updated.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const expectedIds = new Set([...updated.children].map((child) => child.id));
  const childrenById = new Map([...old.children].map((child) => [child.id, child]));
  for (const [id, child] of childrenById) if (id && !expectedIds.has(id)) child.remove();

  let cursor = old.firstChild;
  for (const child of [...updated.childNodes]) {
    const id = child instanceof Element ? child.id : "";
    const unkeyedNode = cursor instanceof Element && cursor.id ? null : cursor;
    const match = id ? childrenById.get(id) : unkeyedNode;
    if (match?.nodeName !== child.nodeName) {
      old.insertBefore(child, cursor);
      continue;
    }
    // Moving `match` would blur it, so remove its preceding siblings instead.
    if (match !== cursor && match.contains(document.activeElement)) {
      while (cursor && cursor !== match) {
        const skippedNode = cursor;
        cursor = cursor.nextSibling;
        skippedNode.remove();
      }
    }
    if (match === cursor) cursor = match.nextSibling;
    else old.insertBefore(match, cursor);
    patchNode(match, child);
  }
  while (cursor) {
    const extraNode = cursor;
    cursor = cursor.nextSibling;
    extraNode.remove();
  }
}

/** @param {Response} response */
async function parsePage(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

/** Coalesces bursts of events: at most one request is in flight and one is pending. */
async function refreshPage() {
  isOutdated = true;
  if (isLoading) return;
  isLoading = true;
  while (isOutdated && !document.hidden) {
    isOutdated = false;
    await loadPage().then(
      (message) => showNotice("connection", message),
      () => showNotice("connection", "orch is not responding. This page may be out of date."),
    );
  }
  isLoading = false;
  clearTimeout(pollTimer);
  const isBusy = document.querySelector("[data-busy]") !== null;
  pollTimer = setTimeout(refreshPage, isBusy ? POLL_INTERVAL_MS.busy : POLL_INTERVAL_MS.idle);
}

/** @returns {Promise<string>} The error message, or an empty string on success. */
async function loadPage() {
  const response = await fetch(location.href);
  if (response.status === 401) return "orch has restarted. Run “orch ui” for its new address.";
  const updated = await parsePage(response);
  const oldPage = document.getElementById("page");
  const updatedPage = updated.getElementById("page");
  // Do not apply an error page, which would discard typed text.
  if (!response.ok || !oldPage || !updatedPage) return extractErrorMessage(updated, response);
  patchNode(oldPage, updatedPage);
  document.title = updated.title;
  return "";
}

/**
 * @param {Document} page
 * @param {Response} response
 */
function extractErrorMessage(page, response) {
  const element = page.getElementById("problem") ?? page.querySelector(".empty p") ?? page.body;
  return element.textContent || response.statusText;
}

/** Browsers limit connections per server, so a hidden tab closes its event stream. */
function connectEventStream() {
  eventSource?.close();
  if (document.hidden || !eventsUrl || document.querySelector("[data-still]")) return;
  eventSource = new EventSource(eventsUrl);
  eventSource.addEventListener("message", refreshPage);
  eventSource.addEventListener("error", refreshPage);
}

/** @param {SubmitEvent} event */
async function submitForm(event) {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  event.preventDefault();
  if (pendingForms.has(form)) return;
  pendingForms.add(form);
  const body = new URLSearchParams();
  for (const [name, value] of new FormData(form)) body.append(name, String(value));
  try {
    const response = await fetch(form.action, { method: "POST", body, redirect: "manual" });
    const isSuccess = response.type === "opaqueredirect";
    showNotice("form", isSuccess ? "" : extractErrorMessage(await parsePage(response), response));
    // Remove only the submitted text, keeping anything typed during the request.
    for (const field of isSuccess ? form.querySelectorAll("textarea") : []) {
      field.value = field.value.replace(body.get(field.name) ?? "", "");
    }
  } catch {
    showNotice("form", "orch is not responding, so the form may not have been submitted.");
  }
  pendingForms.delete(form);
  await refreshPage();
}

/** @type {WeakSet<HTMLFormElement>} */
const pendingForms = new WeakSet();

/**
 * Returns the match of `selector` at offset `step` from the one that satisfies `isCurrent`.
 * @param {string} selector
 * @param {(element: Element) => boolean} isCurrent
 * @param {number} step
 */
function findElementAtOffset(selector, isCurrent, step) {
  const elements = [...document.querySelectorAll(selector)];
  const element = elements[Math.max(0, elements.findIndex(isCurrent) + step)];
  return element instanceof HTMLElement ? element : undefined;
}

/** @param {number} step */
const moveFocus = (step) =>
  findElementAtOffset("[data-item]", (item) => item === document.activeElement, step)?.focus();

/** @param {number} step */
const switchTab = (step) =>
  findElementAtOffset(".tabs a", (tab) => tab.hasAttribute("aria-current"), step)?.click();

function showHelp() {
  document.querySelector("dialog")?.showModal();
}

/** @type {Record<string, (() => void) | undefined>} */
const KEY_BINDINGS = {
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  "]": () => switchTab(1),
  "[": () => switchTab(-1),
  "/": () => findElementAtOffset("main input[type=search], main textarea", () => false, 1)?.focus(),
  "?": showHelp,
};

let lastKey = "";

/** @param {KeyboardEvent} event */
function handleKeydown(event) {
  const { key, target } = event;
  if (target instanceof HTMLInputElement || target instanceof HTMLTextAreaElement) {
    if (key === "Escape") target.blur();
    if (key === "Enter" && (event.ctrlKey || event.metaKey)) target.form?.requestSubmit();
    return;
  }
  // Many layouts need AltGr or Option for the brackets.
  if (event.metaKey || (event.ctrlKey && !event.altKey)) return;
  const section = lastKey === "g" && document.querySelector(`[data-go="${CSS.escape(key)}"]`);
  const action = section instanceof HTMLElement ? () => section.click() : KEY_BINDINGS[key];
  lastKey = key;
  if (action) event.preventDefault();
  action?.();
}

/** Expands the `details` element that contains the URL fragment's target. */
function expandFragmentTarget() {
  document.getElementById(location.hash.slice(1))?.closest("details")?.setAttribute("open", "");
}

document.addEventListener("keydown", handleKeydown);
document.addEventListener("submit", submitForm);
document.addEventListener("visibilitychange", connectEventStream);
document.getElementById("help")?.addEventListener("click", showHelp);
notice?.addEventListener("click", () => notice.setAttribute("hidden", ""));
expandFragmentTarget();
connectEventStream();
