// Keeps what was typed into a form with data-draft, so that it outlasts a reload or a visit to another page.

import { withoutRoot } from "./access.js";

const restoredKeys = new WeakMap();
const keyOf = (form) => `draft ${form.id} ${withoutRoot(form.getAttribute("action"))}`;
const inputsOf = (form) => [...form.querySelectorAll("input:not([type=hidden]), textarea, select")];
const stateOf = (input) => (input.type === "checkbox" ? "checked" : "value");

export function saveDraft(form) {
  const draft = Object.fromEntries(inputsOf(form).map((input) => [input.name, input[stateOf(input)]]));
  try {
    sessionStorage.setItem(keyOf(form), JSON.stringify(draft));
  } catch {
    forgetDraft(form); // It is too large to keep, and an earlier draft must not come back in its place.
  }
}

export function forgetDraft(form) {
  sessionStorage.removeItem(keyOf(form));
}

// Fill each form that is new on the page.
export function restoreDrafts() {
  for (const form of document.querySelectorAll("form[data-draft]")) {
    if (restoredKeys.get(form) === keyOf(form)) continue;
    restoredKeys.set(form, keyOf(form));
    const draft = JSON.parse(sessionStorage.getItem(keyOf(form))) ?? {};
    for (const input of inputsOf(form)) if (Object.hasOwn(draft, input.name)) input[stateOf(input)] = draft[input.name];
  }
}
