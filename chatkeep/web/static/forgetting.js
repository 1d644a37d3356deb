// Forgetting, always after a preview of what will go.
import { call } from "./api.js";
import { button, form, h } from "./dom.js";
import { errorBox, load, note, openDialog, toast } from "./panels.js";
import { titleOf } from "./sidebar.js";
import { announce, owner, state } from "./state.js";
import { roleName, t } from "./words.js";

export function confirmForgetting(title, choice) {
  const body = h("div");
  offer(openDialog(title, "centred", body), body, choice);
}

export function openForgetText() {
  const user = owner();
  const scopes = [
    state.thread && [t.inThread, { thread: state.threadId }],
    user && [t.inUser(user), { user }],
    [t.everywhere, {}],
  ].filter(Boolean);
  const text = h("input", { required: true, "aria-label": t.text, placeholder: t.text });
  const where = h("select", { "aria-label": t.where }, scopes.map(([label]) => h("option", {}, label)));
  const body = h("div");
  const preview = () => offer(dialog, body, { text: text.value, ...scopes[where.selectedIndex][1] });
  const fields = form(preview, h("div.row", {}, text, where, h("button.primary", {}, t.preview)));
  fields.oninput = () => load(body, async () => []); // The preview was of something else.
  const dialog = openDialog(t.forgetText, "centred", fields, body);
}

function offer(dialog, body, choice, previewed) {
  load(body, async () => {
    const found = await call("forget", { ...choice, previewed });
    if (found.done) {
      dialog.close();
      toast(found.pending ? t.scrubLater(found.pending) : t.forgotten);
      announce("erased");
      announce("stored");
      return [];
    }
    if (!found.counts.some(Boolean)) return note(t.noMatches);
    const forget = button(t.forget, () => offer(dialog, body, choice, found.counts), "danger");
    return [
      previewed && errorBox(t.changed),
      h("p", {}, t.erases(...found.counts)),
      h("div.doomed", { tabIndex: 0 }, doomed(found)),
      h("div.row.end", {}, button(t.cancel, () => dialog.close()), forget),
    ];
  });
}

function doomed({ counts: [messageCount, factCount, , threadCount], threads, messages, facts }) {
  const section = (title, total, items, describe) =>
    total > 0 && [
      h("h3", {}, title),
      h("ul", {}, items.map((item) => h("li", {}, describe(item)))),
      total > items.length && note(t.andMore(total - items.length)),
    ];
  return [
    section(t.conversations, threadCount, threads, titleOf),
    section(t.facts, factCount, facts, ({ key, value }) => [h("b", {}, key), ` ${value}`]),
    section(t.messages, messageCount, messages, ({ role, text }) => [h("b", {}, roleName(role)), ` ${text}`]),
  ];
}
