// The open conversation's title, and its menu.
import { call } from "./api.js";
import { button, fill, form, h, iconButton } from "./dom.js";
import { openFacts } from "./facts.js";
import { confirmForgetting, openForgetText } from "./forgetting.js";
import { openDialog, reporting } from "./panels.js";
import { titleOf } from "./sidebar.js";
import { announce, events, owner, state } from "./state.js";
import { t } from "./words.js";

export function header(chat, toggleSidebar) {
  const [title, who] = [h("h1"), h("small.chip")];
  const menu = h("div.menu", { popover: "auto", onclick: () => menu.hidePopover() });
  const more = iconButton("more", t.more);
  more.popoverTargetElement = menu;
  events.addEventListener("opened", () => {
    const { thread, threadId } = state;
    const user = owner();
    fill(title, thread ? titleOf(thread) : t.newChat);
    fill(who, user).hidden = !user;
    fill(
      menu,
      thread && [
        button(t.rename, () => rename(chat)),
        button(t.toStart, () => chat.open({ after: "" })),
        button(t.downloadMarkdown, reporting(() => download("markdown"))),
        button(t.downloadJson, reporting(() => download("json"))),
        h("hr"),
      ],
      button(t.forgetText, openForgetText),
      thread && button(t.forgetThread, () => confirmForgetting(t.forgetThread, { thread: threadId })),
      user && button(t.forgetUser(user), () => confirmForgetting(t.forgetUser(user), { user })),
    );
  });
  const toggle = iconButton("menu", t.conversations, toggleSidebar);
  toggle.classList.add("toggle");
  return h("header", {}, toggle, title, who, h("span.space"), button(t.facts, openFacts), more, menu);
}

function rename(chat) {
  const field = h("input", { value: state.thread.title ?? "", maxLength: 200, "aria-label": t.title });
  const save = reporting(async () => {
    await call("rename", { thread: state.threadId, title: field.value });
    dialog.close();
    announce("stored");
    await chat.open();
  });
  const dialog = openDialog(t.rename, "centred", form(save, h("div.row", {}, field, h("button.primary", {}, t.save))));
  field.select();
}

async function download(format) {
  const { name, text } = await call("export", { thread: state.threadId, format });
  const href = URL.createObjectURL(new Blob([text]));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
