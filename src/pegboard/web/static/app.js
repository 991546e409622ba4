// What every page does in the browser: forms, buttons and keyboard shortcuts.

import { followRestart, withoutRoot } from "./access.js";
import { forgetDraft, restoreDrafts, saveDraft } from "./drafts.js";
import { refresh, schedule } from "./live.js";

const find = (selector) => document.querySelector(selector);

// Forms

async function submit(form, submitter) {
  if (form.ariaBusy) return;
  const result = document.getElementById(form.dataset.result);
  const alert = find(result ? "#problem" : "#toast");
  const fields = Object.fromEntries(new FormData(form, submitter));
  form.ariaBusy = "true";
  alert.hidden = find("#toast").hidden = true;
  try {
    const response = await fetch(form.getAttribute("action"), {
      method: "POST",
      headers: { Authorization: `Bearer ${localStorage.token}`, "Content-Type": "application/json" },
      body: JSON.stringify(fields),
    });
    const text = await response.text();
    if (!response.ok) return showError(text, alert);
    if ("reset" in form.dataset) {
      forgetDraft(form);
      form.reset();
    }
    if (response.headers.has("Location")) history.replaceState(null, "", response.headers.get("Location"));
    await refresh({ force: true });
    result?.querySelector("[data-focus]")?.focus();
    scrollLogToEnd();
  } catch {
    showError("Pegboard did not answer, so it is not known whether this was done. Is `pegboard ui` running?", alert);
  } finally {
    form.ariaBusy = null;
    result?.scrollIntoView({ block: "nearest" });
  }
}

function showError(text, alert = find("#toast")) {
  Object.assign(alert, { textContent: text, hidden: false });
}

function applyFilter(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", location.pathname + (query.size ? `?${query}` : ""));
  refresh({ force: true });
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.matches("[data-filter]")) applyFilter(event.target);
  else submit(event.target, event.submitter);
});

let filterTimer;
document.addEventListener("input", ({ target: { form } }) => {
  if (form?.matches("[data-filter]")) {
    clearTimeout(filterTimer);
    filterTimer = setTimeout(applyFilter, 150, form);
  }
  if (form?.matches("[data-draft]")) saveDraft(form);
  // After an edit, a confirmation that is still open would show, and send, the old arguments.
  if (form?.dataset.result) find("[data-cancel]")?.click();
});

// Buttons

async function copy(button, text) {
  await navigator.clipboard.writeText(text);
  button.dataset.keep = ""; // Keeps a refresh from removing the class early.
  button.classList.add("copied");
  setTimeout(() => {
    button.classList.remove("copied");
    delete button.dataset.keep;
  }, 1200);
}

// A browser says nothing of a download that fails, so ask for it first.
async function save(event, link) {
  event.preventDefault();
  if (followRestart()) await refresh({ force: true });
  const response = await fetch(link.href, { method: "HEAD" }).catch(() => null);
  if (response?.ok) link.click();
  else if (response) showError(await (await fetch(link.href)).text());
  else showError("Pegboard did not answer. Is `pegboard ui` running?");
}

function switchTheme() {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = style.colorScheme = dark ? "light" : "dark";
}

document.addEventListener("click", (event) => {
  if (event.target.id === "toast") event.target.hidden = true;
  if (event.target.matches("a[href^='#span-']")) revealSpan(event.target.hash);
  const download = event.target.closest("a[download]");
  if (download && event.isTrusted) save(event, download);
  const button = event.target.closest("button");
  if (!button) return;
  const data = button.dataset;
  // Ignore the second click of a double click, which could approve the next request before anyone has read it.
  if (button.form && event.detail > 1) event.preventDefault();
  else if ("copy" in data) copy(button, data.copy || button.closest("[data-copyable]").querySelector("[data-text]").textContent);
  else if ("copyLink" in data) copy(button, location.origin + withoutRoot(data.copyLink));
  else if ("theme" in data) switchTheme();
  else if ("keys" in data) find("#keys").showModal();
});

// Keyboard shortcuts

function moveRow(offset) {
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[Math.max(rows.indexOf(document.activeElement) + offset, 0)]?.focus();
}

const shortcuts = {
  "/": () => find("[data-slash]")?.focus(),
  "?": () => find("#keys").showModal(),
  j: () => moveRow(1),
  k: () => moveRow(-1),
  t: switchTheme,
};

let previousKey;
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.isComposing) return;
  if (key === "Escape") find("#toast").hidden = true;
  if (target.matches("input, textarea, select")) {
    // Esc would also empty a search box with no input event, and Enter on a checkbox would press a button.
    if (key === "Escape" || (key === "Enter" && target.type === "checkbox")) event.preventDefault();
    if (key === "Escape") target.blur();
    if (key === "Enter" && !event.shiftKey && target.matches("[data-enter]")) {
      event.preventDefault();
      target.form.querySelector("button.primary").click();
    }
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  // "g" and then a letter goes to the page whose link has that letter in data-go.
  const page = previousKey === "g" && [...document.querySelectorAll("[data-go]")].find((link) => link.dataset.go === key);
  previousKey = key;
  if (page) page.click();
  else if (key in shortcuts) {
    event.preventDefault();
    shortcuts[key]();
  }
});

// Page load

function revealSpan(hash) {
  const span = document.getElementById(hash.slice(1));
  if (!span?.matches("details")) return;
  span.open = true;
  span.scrollIntoView({ block: "nearest" });
}

function scrollLogToEnd() {
  find("#log")?.scrollTo(0, find("#log").scrollHeight);
}

addEventListener("hashchange", () => revealSpan(location.hash));
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && Number(document.body.dataset.poll)) refresh();
});
// Another tab has opened the address of a server that was started again.
addEventListener("storage", ({ key }) => key === "root" && refresh());
addEventListener("pageshow", ({ persisted }) => persisted && refresh());
restoreDrafts();
revealSpan(location.hash);
scrollLogToEnd();
schedule();
