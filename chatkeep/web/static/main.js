// Putting the page together, and following its address.
import { call, takeSecret } from "./api.js";
import { Chat } from "./chat.js";
import { button, fill, h } from "./dom.js";
import { header } from "./header.js";
import { openImport } from "./importing.js";
import { errorBox } from "./panels.js";
import { focusSearch, sidebar } from "./sidebar.js";
import { events, state } from "./state.js";
import { language, t } from "./words.js";

const showSidebar = (shown) => document.body.classList.toggle("browsing", shown);

function navigate(chat) {
  const address = new URLSearchParams(location.hash.slice(1));
  const fresh = `${new Date().toISOString().slice(0, 10)}-${crypto.randomUUID().slice(0, 8)}`;
  state.threadId = address.get("thread") ?? chat.unsent ?? fresh;
  state.thread = null;
  showSidebar(false);
  chat.open({ around: address.get("message") });
  if (!address.has("message") && matchMedia("(pointer: fine)").matches) chat.composer.field.focus();
}

function startAfresh(chat) {
  history.replaceState(null, "", "#new");
  navigate(chat);
}

function listen(chat) {
  events.addEventListener("user", () => (state.user || !state.thread ? startAfresh(chat) : chat.open()));
  events.addEventListener("foreign", () => startAfresh(chat));
  addEventListener("hashchange", () => navigate(chat));
  addEventListener("click", (event) => {
    // A link to the present address changes nothing by itself.
    if (event.target.closest("a[href^='#']")?.hash === location.hash) navigate(chat);
  });
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") showSidebar(false);
    if (event.key === "k" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      showSidebar(true);
      focusSearch();
    }
  });
  addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  addEventListener("drop", (event) => {
    const files = [...event.dataTransfer.files];
    if (!files.length) return;
    event.preventDefault();
    if (files.every((file) => file.type.startsWith("image/"))) chat.composer.attach(files);
    else openImport(files);
  });
}

async function start() {
  takeSecret();
  addEventListener("hashchange", () => takeSecret() && location.reload());
  document.documentElement.lang = language === "zh" ? "zh-Hans" : "en";
  if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
  try {
    const about = await call("about");
    Object.assign(state, { model: about.model, user: about.user ?? (localStorage.user || null) });
  } catch (error) {
    const box = errorBox(error.message, button(t.retry, () => location.reload()));
    fill(document.body, h("div.welcome", {}, h("img", { src: "icon.svg", alt: "" }), box));
    return;
  }
  const chat = new Chat();
  const main = h("main", {}, header(chat, () => showSidebar()), chat.transcript.element, chat.composer.element);
  fill(document.body, sidebar(), h("div.shade", { onclick: () => showSidebar(false) }), main);
  listen(chat);
  navigate(chat);
}

start();
