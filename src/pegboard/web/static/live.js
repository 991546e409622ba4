// Keeps a page up to date. It polls its own address and patches only the nodes that differ, so that focus, selection,
// typed text and open sections are preserved. The server's half is live.py.

import { followRestart } from "./access.js";
import { restoreDrafts } from "./drafts.js";

let timer;
let latestRequest = 0;

// Fetch the page and show it. Unless `force` is set, the server answers 204 if this version is still current.
export async function refresh({ force = false } = {}) {
  clearTimeout(timer);
  force = followRestart() || force;
  const request = ++latestRequest;
  const { version, progress } = document.body.dataset;
  const headers = force ? {} : { "Pegboard-Version": version, "Pegboard-Progress": progress };
  let warning = "";
  try {
    const response = await fetch(location.href, { headers });
    const text = await response.text();
    if (request !== latestRequest) return; // A later refresh has begun, so this response may be stale.
    if (response.status === 200) show(new DOMParser().parseFromString(text, "text/html"));
    else if (!response.ok) warning = response.status === 401 ? "Open the new address" : "Out of date";
  } catch {
    if (request !== latestRequest) return;
    warning = "Disconnected";
  }
  Object.assign(document.getElementById("offline"), { textContent: warning, hidden: !warning });
  schedule(warning ? 3000 : 0);
}

// Plan the next refresh, after the milliseconds in data-poll. A page whose data-poll is 0 does not poll.
export function schedule(minimumWait = 0) {
  const wait = Number(document.body.dataset.poll);
  if (wait) timer = setTimeout(refresh, Math.max(wait, minimumWait, document.hidden ? 10000 : 0));
}

function show(page) {
  const log = document.getElementById("log");
  const wasAtEnd = log && log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  const height = log?.scrollHeight;
  const focused = document.activeElement;
  document.title = page.title;
  morph(document.body, page.body);
  restoreDrafts();
  keepFocus(focused);
  if (wasAtEnd && log.scrollHeight !== height) log.scrollTop = log.scrollHeight;
}

// A browser drops the focus from an element that is moved, hidden or removed. Give it back, or to the page's fallback.
function keepFocus(focused) {
  if (focused === document.body) return;
  const canHaveFocus = (element) => element?.isConnected && !element.disabled && element.checkVisibility();
  const fallbacks = [document.querySelector("[data-focus-fallback]"), document.getElementById("main")];
  const target = [focused, ...fallbacks].find(canHaveFocus);
  if (target !== document.activeElement) target.focus({ preventScroll: true });
}

// Change `old` in place to match `fresh`. An element with data-keep on either side is left alone.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if ("keep" in old.dataset || "keep" in fresh.dataset || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) {
    const setInBrowser = name === "open" || name === "aria-busy";
    if (!fresh.hasAttribute(name) && !setInBrowser) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const oldChildren = childrenByKey(old);
  const freshChildren = childrenByKey(fresh);
  for (const [key, child] of oldChildren) if (!freshChildren.has(key)) child.remove();
  let next = old.firstChild;
  for (const [key, child] of freshChildren) {
    const kept = oldChildren.get(key);
    if (kept) morph(kept, child);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
}

// Map a key to each child. A child with an id is known by it, and any other by its position among those with its tag.
function childrenByKey(parent) {
  const counts = new Map();
  const children = new Map();
  for (const child of parent.childNodes) {
    if (child.nodeType === Node.TEXT_NODE && child.previousSibling?.id && !child.data.trim()) {
      // Whitespace is tied to the row before it. Matched by position, it would make a new row move all the others.
      children.set(`after #${child.previousSibling.id}`, child);
      continue;
    }
    const kind = `${child.nodeName}#${child.id ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    children.set(`${counts.get(kind)} ${kind}`, child);
  }
  return children;
}
