// What a request held, or would hold.
import { call } from "./api.js";
import { form, h } from "./dom.js";
import { load, note, openDialog } from "./panels.js";
import { linkTo, state } from "./state.js";
import { day, roleName, t } from "./words.js";

export function openWhy(message) {
  const body = h("div");
  openDialog(t.whyTitle, "sheet", body);
  load(body, async () => {
    const found = await call("why", { thread: state.threadId, message });
    return found ? explanation(found) : note(t.unexplained);
  });
}

export function openPreview(text) {
  const [field, body] = [h("input", { value: text, required: true, "aria-label": t.question }), h("div")];
  const show = () =>
    load(body, async () => {
      const user = state.thread ? null : state.user;
      const found = await call("preview", { thread: state.threadId, user, text: field.value });
      const sent = ({ role, text }) => h("div.card", {}, h("small", {}, roleName(role)), h("div.text", {}, text));
      return [explanation(found.explanation), h("h3", {}, t.request), found.request.map(sent)];
    });
  const ask = form(show, h("div.row", {}, field, h("button.primary", {}, t.show)));
  openDialog(t.tryTitle, "sheet", note(t.tryHint), ask, body);
  if (text.trim()) show();
}

function explanation(found) {
  const parts = Object.entries(found.parts).filter(([, tokens]) => tokens);
  const segment = ([name, tokens]) => {
    const element = h(`span.part.${name}`, { title: t.parts[name] });
    element.style.width = `${(100 * tokens) / Math.max(found.budget, found.tokens)}%`;
    return element;
  };
  const entry = ([name, tokens]) =>
    h("li", {}, h(`span.part.${name}`), t.parts[name], h("b", {}, tokens.toLocaleString()));
  const fact = ({ key, value, thread_id, message_id }) =>
    source(thread_id, message_id, h("span", {}, h("b", {}, key), ` ${value}`));
  const excerpt = ({ text, speaker, created_at, thread_id, message_id }) =>
    source(thread_id, message_id, h("small", {}, `${roleName(speaker)} · ${day(created_at)}`), h("div.text", {}, text));
  const total = t.tokens(found.tokens, found.budget);
  return [
    h("p.total", {}, total),
    h("div.bar", { role: "img", "aria-label": total }, parts.map(segment)),
    h("ul.legend", {}, parts.map(entry)),
    found.left_out.messages > 0 && note(t.leftOut(found.left_out.messages)),
    found.reported_tokens > 0 && note(t.reported(found.reported_tokens, found.cached_tokens)),
    found.summary && [h("h3", {}, t.parts.summary), h("div.card.text", {}, found.summary)],
    found.facts.length > 0 && [h("h3", {}, t.parts.facts), found.facts.map(fact)],
    found.recalled.length > 0 && [h("h3", {}, t.parts.recalled), found.recalled.map(excerpt)],
  ];
}

const source = (thread, message, ...children) =>
  message ? h("a.card", { href: linkTo(thread, message) }, children) : h("div.card", {}, children);
