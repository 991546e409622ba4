// A page keeps itself up to date: it fetches its own address again, and changes only what differs, so that focus,
// selection, typed text and open sections all stay.

let timer;
let latest = 0;

export async function refresh({ force = false } = {}) {
  clearTimeout(timer);
  const turn = ++latest;
  const { version, progress } = document.body.dataset;
  const headers = force ? {} : { "Pegboard-Version": version, "Pegboard-Progress": progress };
  let trouble = "";
  try {
    const response = await fetch(location.href, { headers });
    const text = await response.text();
    if (turn !== latest) return;
    if (response.status === 200) show(new DOMParser().parseFromString(text, "text/html"));
    else if (!response.ok) trouble = response.status === 401 ? "Open the new address" : "Out of date";
  } catch {
    if (turn !== latest) return;
    trouble = "Disconnected";
  }
  Object.assign(document.getElementById("offline"), { textContent: trouble, hidden: !trouble });
  schedule(trouble ? 3000 : 0);
}

export function schedule(least = 0) {
  const wait = Number(document.body.dataset.poll);
  if (wait) timer = setTimeout(refresh, Math.max(wait, least, document.hidden ? 10000 : 0));
}

function show(page) {
  const log = document.getElementById("log");
  const following = log && log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  const height = log?.scrollHeight;
  document.title = page.title;
  morph(document.body, page.body);
  if (following && log.scrollHeight !== height) log.scrollTop = log.scrollHeight;
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if ("keep" in old.dataset || "keep" in fresh.dataset || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open" && name !== "aria-busy") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // A child with an id is matched by it, and any other by its place among those of its kind.
  const had = keyed(old);
  const wanted = keyed(fresh);
  for (const [key, child] of had) if (!wanted.has(key)) child.remove();
  let next = old.firstChild;
  for (const [key, child] of wanted) {
    const kept = had.get(key);
    if (kept) morph(kept, child);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
}

function keyed(parent) {
  const counts = new Map();
  const children = new Map();
  for (const child of parent.childNodes) {
    if (child.nodeType === Node.TEXT_NODE && child.previousSibling?.id && !child.data.trim()) {
      children.set(`after #${child.previousSibling.id}`, child); // Or the space between rows would push them about.
      continue;
    }
    const kind = `${child.nodeName}#${child.id ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    children.set(`${counts.get(kind)} ${kind}`, child);
  }
  return children;
}
