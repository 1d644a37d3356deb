// The open conversation. Only a few pages of it are in the document, however long it is.
import { call } from "./api.js";
import { bubble } from "./bubble.js";
import { button, fill, h, iconButton } from "./dom.js";
import { errorBox, note, toast } from "./panels.js";
import { announce, state } from "./state.js";
import { t } from "./words.js";

const MOST_SHOWN = 200;
const NEAR_PIXELS = 900;

export class Transcript {
  older = false;
  newer = false;
  #paging = false;
  #opening = {};

  constructor(actions) {
    this.actions = actions;
    this.list = h("div.messages");
    this.pending = h("div.pending", { "aria-live": "polite" }); // A turn that is not stored.
    this.scroller = h("div.scroller", { tabIndex: -1, onscroll: () => this.#scrolled() }, this.list, this.pending);
    this.toEnd = iconButton("down", t.toEnd, () => this.open());
    this.toEnd.classList.add("to-end");
    this.element = h("section.transcript", {}, this.scroller, this.toEnd);
  }

  get #below() {
    return this.scroller.scrollHeight - this.scroller.scrollTop - this.scroller.clientHeight;
  }

  get isAtEnd() {
    return !this.newer && this.#below < 80;
  }

  scrollToEnd() {
    this.scroller.scrollTop = this.scroller.scrollHeight;
  }

  // At the end, or `around` a message, or at the start with `after: ""`.
  async open(where = {}, onShown = () => {}) {
    const opening = (this.#opening = {});
    const slow = setTimeout(() => this.list.classList.add("stale"), 200);
    try {
      const page = await call("messages", { thread: state.threadId, ...where });
      if (opening !== this.#opening) return;
      const owner = page.thread?.user_id;
      if (state.user && owner && owner !== state.user) {
        toast(t.otherUsers(owner));
        return announce("foreign");
      }
      state.thread = page.thread;
      ({ older: this.older, newer: this.newer } = page);
      fill(this.list, page.messages.length ? this.#bubbles(page) : welcome());
      onShown();
      this.#land(where);
    } catch (error) {
      if (opening !== this.#opening) return;
      this.older = this.newer = false;
      fill(this.list, errorBox(error.message, button(t.retry, () => this.open())));
    } finally {
      clearTimeout(slow);
      this.list.classList.remove("stale");
    }
    this.#scrolled();
    announce("opened");
  }

  // Hides a turn and all after it, while one that replaces it is being written.
  cutFrom(id) {
    const articles = [...this.list.children];
    articles.slice(articles.findIndex((a) => a.dataset.id === id)).forEach((a) => a.remove());
    this.newer = false;
  }

  #bubbles(page) {
    return page.messages.map((message) => bubble(message, this.actions));
  }

  #land({ around, after }) {
    const target = [...this.list.children].find((a) => around && a.dataset.id?.endsWith(around));
    if (target) {
      target.classList.add("found");
      target.tabIndex = -1;
      target.focus({ preventScroll: true });
      target.scrollIntoView({ block: target.offsetHeight < innerHeight * 0.7 ? "center" : "start" });
    } else if (after === "") this.scroller.scrollTop = 0;
    else this.scrollToEnd();
  }

  async #scrolled() {
    this.toEnd.hidden = !this.newer && this.#below < 300;
    const up = this.older && this.scroller.scrollTop < NEAR_PIXELS;
    const edge = up ? this.list.firstElementChild : this.list.lastElementChild;
    if (this.#paging || !edge || !(up || (this.newer && this.#below < NEAR_PIXELS))) return;
    this.#paging = true;
    try {
      const page = await call("messages", { thread: state.threadId, [up ? "before" : "after"]: edge.dataset.id });
      if (edge.isConnected) this.#add(page, up, edge);
    } catch (error) {
      return toast(error.message);
    } finally {
      this.#paging = false;
    }
    this.#scrolled();
  }

  #add(page, up, edge) {
    const top = edge.getBoundingClientRect().top;
    this.list[up ? "prepend" : "append"](...this.#bubbles(page));
    this[up ? "older" : "newer"] = up ? page.older : page.newer;
    while (this.list.children.length > MOST_SHOWN) {
      (up ? this.list.lastElementChild : this.list.firstElementChild).remove();
      this[up ? "newer" : "older"] = true;
    }
    this.scroller.scrollTop += edge.getBoundingClientRect().top - top;
  }
}

function welcome() {
  const hint = state.user ? t.remembersUser(state.user) : t.remembersThread;
  return h("div.welcome", {}, h("img", { src: "icon.svg", alt: "" }), h("h2", {}, t.welcome), note(hint));
}
