// The list of conversations, and search.
import { call } from "./api.js";
import { button, fill, h, icon, iconButton } from "./dom.js";
import { openImport } from "./importing.js";
import { load, note, reporting } from "./panels.js";
import { announce, events, linkTo, state } from "./state.js";
import { day, language, roleName, t } from "./words.js";

const PAGE = 50;
const list = h("nav.threads", { "aria-label": t.conversations });
const users = h("datalist", { id: "users" });
const search = h("input", { type: "search", placeholder: t.search, "aria-label": t.search });
const user = h("input", { list: "users", placeholder: t.everyone, maxLength: 512 });

export const titleOf = (thread) => thread.title ?? (thread.thread_id || t.untitled);
export const focusSearch = () => search.focus();

export function sidebar() {
  let typing;
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(refresh, 250);
  };
  user.value = state.user ?? "";
  user.onchange = () => {
    state.user = user.value.trim() || null;
    localStorage.user = state.user ?? "";
    refresh();
    announce("user");
  };
  events.addEventListener("stored", refresh);
  events.addEventListener("opened", markOpenThread);
  refresh();
  return h(
    "aside",
    {},
    h("div.brand", {}, h("img", { src: "icon.svg", alt: "" }), "chatkeep"),
    h("a.new", { href: "#new" }, icon("plus"), t.newChat),
    search,
    h("label.user", {}, t.user, user, users),
    list,
    h(
      "footer",
      {},
      button(t.import, () => openImport()),
      button(t.otherLanguage, switchLanguage),
      iconButton("theme", t.theme, switchTheme),
    ),
  );
}

function refresh() {
  const query = search.value.trim();
  load(list, () => (query ? results(query) : page())).then(markOpenThread);
  const offer = (about) => fill(users, about.users.slice(0, 200).map((value) => h("option", { value })));
  call("about").then(offer, () => {}); // The list shows the error.
}

async function page(before) {
  const threads = await call("threads", { user: state.user, before, limit: PAGE });
  if (!threads.length && before === undefined) return note(t.noThreads);
  const more = button(
    t.showMore,
    reporting(async () => {
      const next = (await page(threads.at(-1).thread_id)).filter(Boolean);
      more.replaceWith(...next);
      next[0]?.focus();
    }),
  );
  return [...threads.map(threadLink), threads.length === PAGE && more];
}

function threadLink(thread) {
  const details = [!state.user && thread.user_id, day(thread.updated_at)].filter(Boolean);
  return h(
    "a",
    { href: linkTo(thread.thread_id), "data-thread": thread.thread_id },
    h("span.title", {}, titleOf(thread)),
    h("small", {}, details.join(" · ")),
  );
}

async function results(query) {
  const found = await call("search", { query, user: state.user });
  if (!found.length) return note(t.noMatches);
  return found.map(({ thread, id, role, text, time }) =>
    h(
      "a.result",
      { href: linkTo(thread.thread_id, id) },
      h("span.title", {}, titleOf(thread)),
      h("span.snippet", {}, marked(text, query)),
      h("small", {}, `${roleName(role)} · ${day(time)}`),
    ),
  );
}

function marked(text, query) {
  const words = query.split(/\s+/).map((word) => word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"));
  const parts = text.split(new RegExp(`(${words.join("|")})`, "i"));
  return parts.map((part, index) => (index % 2 ? h("mark", {}, part) : part));
}

function markOpenThread() {
  for (const link of list.querySelectorAll("[data-thread]")) {
    link.ariaCurrent = link.dataset.thread === state.threadId ? "page" : null;
  }
}

function switchLanguage() {
  localStorage.language = language === "zh" ? "en" : "zh";
  location.reload();
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const isDark = (root.dataset.theme ?? system) === "dark";
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
}
