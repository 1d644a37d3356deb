// Dialogs, and the loading and error states that every part of the page shares.
import { button, fill, h, iconButton } from "./dom.js";
import { t } from "./words.js";

export function openDialog(title, kind, ...children) {
  const dialog = h(`dialog.${kind}`, { "aria-label": title, onclose: () => dialog.remove() });
  const close = iconButton("close", t.close, () => dialog.close());
  fill(dialog, h("header", {}, h("h2", {}, title), close), h("div.body", {}, children));
  dialog.addEventListener("mousedown", (event) => event.target === dialog && dialog.close());
  dialog.addEventListener("click", (event) => event.target.closest("a[href^='#']") && dialog.close());
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("input, textarea")?.focus();
  return dialog;
}

export const errorBox = (text, ...actions) =>
  h("div.error", { role: "alert" }, h("p", {}, text), actions.length > 0 && h("div.row", {}, actions));

export const note = (text) => h("p.note", {}, text);

// Fills the element with what `build` gives. Of calls that overlap, the last one wins.
export async function load(element, build) {
  const ticket = (element.ticket = {});
  const isCurrent = () => element.ticket === ticket;
  const slow = setTimeout(() => isCurrent() && fill(element, h("p.note.waiting", {}, t.loading)), 200);
  const failed = (error) => errorBox(error.message, button(t.retry, () => load(element, build)));
  const content = await build().catch(failed);
  clearTimeout(slow);
  if (isCurrent()) fill(element, content);
}

export function toast(text) {
  const element = h("div.toast", { role: "status", popover: "manual" }, text);
  document.body.append(element);
  element.showPopover();
  setTimeout(() => element.remove(), 5000);
}

// For an action that has no place of its own to show an error in.
export const reporting = (action) => (event) => action(event).catch((error) => toast(error.message));
