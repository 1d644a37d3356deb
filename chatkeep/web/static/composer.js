// Where a message is written.
import { button, fill, form, h, iconButton, isPlainEnter } from "./dom.js";
import { toast } from "./panels.js";
import { state } from "./state.js";
import { t } from "./words.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const LARGEST_IMAGE = 20_000_000;

export class Composer {
  images = [];

  constructor({ onSend, onStop, onTry }) {
    this.onSend = onSend;
    this.field = h("textarea", { rows: 1, placeholder: t.message, "aria-label": t.message, dir: "auto" });
    this.field.value = sessionStorage.draft ?? "";
    this.field.oninput = () => (sessionStorage.draft = this.field.value);
    this.field.onpaste = (event) => this.attach(event.clipboardData.files);
    this.field.onkeydown = (event) => {
      if (event.key === "Escape" && !event.isComposing) onStop();
      if (isPlainEnter(event)) {
        event.preventDefault();
        this.#submit();
      }
    };
    const picker = h("input", { type: "file", accept: IMAGE_TYPES.join(), multiple: true, hidden: true });
    picker.onchange = () => this.attach([...picker.files]).then(() => (picker.value = ""));
    this.thumbnails = h("div.thumbnails");
    this.send = iconButton("send", t.send, () => this.#submit());
    this.stop = iconButton("stop", t.stop, onStop);
    this.try = button(t.tryTitle, () => onTry(this.field.value));
    for (const main of [this.send, this.stop]) main.classList.add("primary");
    const attach = iconButton("image", t.attach, () => picker.click());
    const row = h("div.row", {}, attach, this.try, h("small.model", {}, state.model), this.send, this.stop);
    this.element = form(() => this.#submit(), this.thumbnails, this.field, row, picker);
    this.element.className = "composer";
    this.showBusy();
  }

  showBusy() {
    this.send.hidden = this.try.disabled = state.busy;
    this.stop.hidden = !state.busy;
  }

  async attach(files) {
    for (const file of files) {
      if (IMAGE_TYPES.includes(file.type) && file.size <= LARGEST_IMAGE) this.images.push(await dataUrl(file));
      else toast(t.badImage);
    }
    this.#showImages();
  }

  set(text, images) {
    sessionStorage.draft = this.field.value = text;
    this.images = images;
    this.#showImages();
    this.field.focus();
  }

  #submit() {
    const [text, images] = [this.field.value, this.images];
    if (state.busy || !(text.trim() || images.length)) return;
    this.set("", []);
    this.onSend(text, images);
  }

  #showImages() {
    const without = (index) => this.set(this.field.value, this.images.toSpliced(index, 1));
    const thumbnail = (src, index) =>
      h("div", {}, h("img", { src, alt: "" }), iconButton("close", t.removeImage, () => without(index)));
    fill(this.thumbnails, this.images.map(thumbnail));
  }
}

const dataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(file);
  });
