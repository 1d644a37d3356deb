// Taking turns: sending, stopping, editing, and keeping a message that failed.
import { call, follow } from "./api.js";
import { bubble, showMarkdown } from "./bubble.js";
import { Composer } from "./composer.js";
import { button, fill, h } from "./dom.js";
import { confirmForgetting } from "./forgetting.js";
import { errorBox, reporting } from "./panels.js";
import { announce, events, linkTo, owner, state } from "./state.js";
import { Transcript } from "./transcript.js";
import { openPreview, openWhy } from "./why.js";
import { t } from "./words.js";

export class Chat {
  #stopper = null;
  #unstored = new Map(); // The element of each turn that is running or has failed, and its thread.
  #failedFirst = new Map(); // By user, the turn that was to begin a conversation. No list shows it.

  constructor() {
    this.transcript = new Transcript({
      why: (message) => openWhy(message.id),
      forget: (message) => confirmForgetting(t.forgetTurn, { thread: state.threadId, message: message.id }),
      replace: (message, text) => this.#replace(message, text),
      switchTo: (message) => reporting(() => this.#switch(message))(),
    });
    this.composer = new Composer({
      onSend: (text, images) => this.#take({ text, images }),
      onStop: () => this.#stopper?.abort(),
      onTry: openPreview,
    });
    events.addEventListener("erased", () => this.open());
    // Text that has not been stored would go with the tab.
    addEventListener("beforeunload", (event) => this.#unstored.size && event.preventDefault());
  }

  // The new conversation whose first message waits to be sent again.
  get unsent() {
    return this.#unstored.get(this.#failedFirst.get(state.user));
  }

  open(where) {
    return this.transcript.open(where, () => this.#showUnstored());
  }

  #showUnstored() {
    fill(this.transcript.pending, [...this.#unstored].filter(([, id]) => id === state.threadId).map(([e]) => e));
  }

  async #switch(message) {
    if (state.busy) return;
    await call("switch", { thread: state.threadId, message });
    await this.open({ around: message });
    announce("stored");
  }

  #replace(message, text) {
    if (state.busy) return;
    this.transcript.cutFrom(message.id);
    this.#take({ text, images: text === null ? [] : message.images, replacing: message.id });
  }

  async #take(said) {
    const { transcript } = this;
    const input = { ...said, thread: state.threadId, user: owner() };
    const isFirst = !state.thread;
    const reply = h("article.assistant", {}, h("p.note.waiting", { "aria-label": t.loading }));
    const turn = h("div", {}, said.text !== null && bubble({ role: "user", ...said }), reply);
    const drop = () => this.#unstored.delete(turn) && this.#showUnstored();
    this.#setBusy(new AbortController());
    if (transcript.newer) await this.open();
    this.#unstored.set(turn, input.thread);
    this.#showUnstored();
    transcript.scrollToEnd();
    let failure;
    try {
      await follow("reply", input, (now) => this.#showProgress(reply, now), this.#stopper.signal);
      this.#unstored.delete(turn);
    } catch (error) {
      failure = this.#stopper.signal.aborted ? t.stopped : error.message;
    }
    if (failure) {
      if (isFirst) this.#failedFirst.set(input.user, turn);
      const resend = () => state.busy || (drop(), this.#take(said));
      const edit = () => (drop(), this.composer.set(said.text, said.images));
      const actions = [button(t.resend, resend, "primary"), !said.replacing && button(t.edit, edit)];
      const follows = transcript.isAtEnd;
      fill(reply, errorBox(failure, ...actions, button(t.discard, drop)));
      if (follows) transcript.scrollToEnd();
    } else if (state.threadId === input.thread) history.replaceState(null, "", linkTo(input.thread));
    if (state.threadId === input.thread) await this.#refresh();
    this.#setBusy(null);
    announce("stored");
  }

  // Someone who has scrolled up to read stays where they are.
  async #refresh() {
    const { scroller, isAtEnd } = this.transcript;
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    await this.open();
    if (!isAtEnd) scroller.scrollTop = scroller.scrollHeight - fromEnd;
  }

  #showProgress(reply, { loading, html }) {
    const follows = this.transcript.isAtEnd;
    if (html) fill(reply, h("div.content", {}, showMarkdown(h("div.markdown"), html)));
    else if (!loading) fill(reply, h("p.note.waiting", { "aria-label": t.loading }));
    else if (!(loading.done < loading.total)) fill(reply, h("p.note.waiting", {}, t.loadingModel));
    else {
      const [done, total] = [loading.done, loading.total].map((bytes) => Math.round(bytes / 1e6));
      fill(reply, h("p.note", {}, t.downloading(done, total)), h("progress", { value: done, max: total || 1 }));
    }
    if (follows) this.transcript.scrollToEnd();
  }

  #setBusy(stopper) {
    this.#stopper = stopper;
    document.body.classList.toggle("busy", (state.busy = Boolean(stopper)));
    this.composer.showBusy();
  }
}
