// One message, with what can be done to it.
import { button, fill, form, h, icon, iconButton, isPlainEnter } from "./dom.js";
import { reporting } from "./panels.js";
import { moment, roleName, t } from "./words.js";

// `actions` is left out for a message that is not stored yet.
export function bubble(message, actions) {
  const kind = ["user", "assistant"].includes(message.role) ? message.role : "aside";
  const article = h(`article.${kind}`, { "data-id": message.id, "aria-label": roleName(message.role) });
  const show = () =>
    fill(
      article,
      (message.name || kind === "aside") && h("small.name", {}, message.name ?? roleName(message.role)),
      content(message),
      actions && toolbar(message, actions, () => edit(article, message, actions, show)),
    );
  return show();
}

function content({ text, html, images = [], attachments = [], calls = [] }) {
  return h(
    "div.content",
    {},
    images.map((src) => h("img", { src, alt: t.attachment("image") })),
    html ? showMarkdown(h("div.markdown"), html) : text && h("div.text", { dir: "auto" }, text),
    attachments.map((kind) => h("small.chip", {}, t.attachment(kind))),
    calls.map((call) => h("code.call", {}, call)),
  );
}

// The one place that takes markup. The server has made it from Markdown, with raw HTML escaped.
export function showMarkdown(element, html) {
  element.innerHTML = html;
  for (const block of element.querySelectorAll("pre")) {
    const frame = h("div.code");
    block.replaceWith(frame);
    frame.append(block, copyButton(t.copyCode, block.textContent));
  }
  return element;
}

function copyButton(label, text) {
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    fill(element, icon("check"));
    setTimeout(() => fill(element, icon("copy")), 1500);
  };
  const element = iconButton("copy", label, reporting(copy));
  return element;
}

function toolbar(message, actions, startEditing) {
  const isReply = message.role === "assistant" && !message.calls.length;
  return h(
    "div.toolbar",
    {},
    message.branches.length > 0 && switcher(message, actions),
    isReply && button(t.why, () => actions.why(message)),
    copyButton(t.copy, message.text),
    message.role === "user" && iconButton("edit", t.edit, startEditing),
    isReply && iconButton("again", t.regenerate, () => actions.replace(message, null)),
    iconButton("trash", t.forgetTurn, () => actions.forget(message)),
    h("time", {}, moment(message.time)),
  );
}

function switcher({ id, branches }, actions) {
  const position = branches.indexOf(id);
  const arrow = (name, label, target) =>
    Object.assign(iconButton(name, label, () => actions.switchTo(target)), { disabled: !target });
  return h(
    "span.switcher",
    {},
    arrow("left", t.previousBranch, branches[position - 1]),
    `${position + 1}/${branches.length}`,
    arrow("right", t.nextBranch, branches[position + 1]),
  );
}

function edit(article, message, actions, restore) {
  const field = h("textarea", { value: message.text, "aria-label": t.edit });
  const submit = () => field.value.trim() && actions.replace(message, field.value);
  const cancel = () => restore().querySelector(`[aria-label="${t.edit}"]`).focus();
  field.onkeydown = (event) => {
    if (event.key === "Escape" && !event.isComposing) cancel();
    if (isPlainEnter(event)) {
      event.preventDefault();
      submit();
    }
  };
  const row = h("div.row", {}, button(t.cancel, cancel), h("button.primary", {}, t.send));
  fill(article, form(submit, field, row));
  field.focus();
}
