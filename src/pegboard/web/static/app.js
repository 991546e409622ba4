import { refresh, schedule } from "./live.js";

const find = (selector) => document.querySelector(selector);
const withoutRoot = (path) => path.replace(/^\/~\w+/, "");

// Keep the token where only this port's pages can read it, and out of the address that people copy.
const address = new URL(location);
const { root } = document.body.dataset;
if (root && address.searchParams.has("token")) Object.assign(localStorage, { root, token: address.searchParams.get("token") });
address.searchParams.delete("token");
// The cookie is sent only under the root. A link with none, or with that of an earlier start, is taken there.
address.pathname = (root || localStorage.root || "") + withoutRoot(address.pathname);
if (root || address.pathname === location.pathname) history.replaceState(null, "", address);
else location.replace(address);

// Forms

async function submit(form, submitter) {
  if (form.ariaBusy) return;
  const into = document.getElementById(form.dataset.into);
  const fields = Object.fromEntries(new FormData(form, submitter));
  form.ariaBusy = "true";
  find("#toast").hidden = true;
  try {
    const response = await fetch(form.getAttribute("action"), {
      method: "POST",
      headers: { Authorization: `Bearer ${localStorage.token}`, "Content-Type": "application/json" },
      body: JSON.stringify(fields),
    });
    const text = await response.text();
    if (!response.ok) return complain(text, into);
    if (into) {
      into.innerHTML = text;
      into.scrollIntoView({ block: "nearest" });
      into.querySelector("[data-focus]")?.focus();
    }
    if ("reset" in form.dataset) form.reset();
    if (response.headers.has("Location")) history.replaceState(null, "", response.headers.get("Location"));
    await refresh({ force: true });
    scrollLog();
  } catch {
    complain("Pegboard did not answer, so it is not known whether this was done. Is `pegboard ui` running?", into);
  } finally {
    form.ariaBusy = null;
  }
}

function complain(text, into) {
  if (into) into.replaceChildren(Object.assign(document.createElement("p"), { className: "notice error", textContent: text }));
  else Object.assign(find("#toast"), { textContent: text, hidden: false });
}

function filter(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", location.pathname + (query.size ? `?${query}` : ""));
  refresh({ force: true });
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.matches("[data-filter]")) filter(event.target);
  else submit(event.target, event.submitter);
});

let typing;
document.addEventListener("input", ({ target: { form } }) => {
  if (form?.matches("[data-filter]")) {
    clearTimeout(typing);
    typing = setTimeout(filter, 150, form);
  }
  if (form?.id === "try" && find("#outcome .approval")) cancel(); // It shows arguments that are no longer the form's.
});

function cancel() {
  find("#outcome").replaceChildren(Object.assign(document.createElement("p"), { textContent: "Nothing was sent." }));
}

// Buttons

async function copy(button, text) {
  await navigator.clipboard.writeText(text);
  button.dataset.keep = "";
  button.classList.add("copied");
  setTimeout(() => {
    button.classList.remove("copied");
    delete button.dataset.keep;
  }, 1200);
}

function switchTheme() {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = style.colorScheme = dark ? "light" : "dark";
}

document.addEventListener("click", (event) => {
  if (event.target.id === "toast") event.target.hidden = true;
  if (event.target.matches("a[href^='#span-']")) reveal(event.target.hash);
  const button = event.target.closest("button");
  if (!button) return;
  const data = button.dataset;
  // The second click of a double click could land on the next approval, unread.
  if (button.form && event.detail > 1) event.preventDefault();
  else if ("copy" in data) copy(button, data.copy || button.closest("[data-copyable]").querySelector("[data-text]").textContent);
  else if ("copyLink" in data) copy(button, location.origin + withoutRoot(data.copyLink));
  else if ("cancel" in data) cancel();
  else if ("theme" in data) switchTheme();
  else if ("keys" in data) find("#keys").showModal();
});

// Keys

function moveRow(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[Math.max(rows.indexOf(document.activeElement) + by, 0)]?.focus();
}

const shortcuts = {
  "/": () => find("[data-slash]")?.focus(),
  "?": () => find("#keys").showModal(),
  j: () => moveRow(1),
  k: () => moveRow(-1),
  t: switchTheme,
};

let previous;
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.isComposing) return;
  if (key === "Escape") find("#toast").hidden = true;
  if (target.matches("input, textarea, select")) {
    if (key === "Escape") target.blur();
    if (key === "Enter" && !event.shiftKey && target.matches("[data-enter]")) {
      event.preventDefault();
      target.form.querySelector("button.primary").click();
    }
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const page = previous === "g" && [...document.querySelectorAll("[data-go]")].find((link) => link.dataset.go === key);
  previous = key;
  if (page) page.click();
  else if (key in shortcuts) {
    event.preventDefault();
    shortcuts[key]();
  }
});

// Opening

function reveal(hash) {
  const span = document.getElementById(hash.slice(1));
  if (!span?.matches("details")) return;
  span.open = true;
  span.scrollIntoView({ block: "nearest" });
}

function scrollLog() {
  find("#log")?.scrollTo(0, find("#log").scrollHeight);
}

addEventListener("hashchange", () => reveal(location.hash));
document.addEventListener("visibilitychange", () => !document.hidden && Number(document.body.dataset.poll) && refresh());
reveal(location.hash);
scrollLog();
schedule();
