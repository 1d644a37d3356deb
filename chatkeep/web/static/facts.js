// What is known about a user, and correcting it.
import { call } from "./api.js";
import { button, fill, form, h, iconButton } from "./dom.js";
import { errorBox, load, note, openDialog } from "./panels.js";
import { linkTo, owner, state } from "./state.js";
import { day, t } from "./words.js";

export function openFacts() {
  const user = owner();
  if (!user && !state.thread) return openDialog(t.facts, "sheet", note(t.noFactsOwner));
  const whose = user ? { user } : { thread: state.threadId };
  const [list, problem] = [h("div"), h("div")];

  const show = () =>
    load(list, async () => {
      const { current, withdrawn } = await call("facts", whose);
      const ended = withdrawn.map((fact) => h("div.card.ended", {}, heading(fact), origin(fact)));
      return [
        current.length ? current.map((fact) => card(fact, change)) : note(t.noFacts),
        ended.length > 0 && [h("h3", {}, t.withdrawn), ended],
      ];
    });

  async function change(action, fields) {
    try {
      await call(action, { ...whose, ...fields });
    } catch (error) {
      fill(problem, errorBox(error.message));
      return;
    }
    fill(problem);
    adding.reset();
    await show();
    key.focus();
  }

  const key = input(t.key, { placeholder: t.keyExample });
  const value = input(t.value, { placeholder: t.valueExample });
  const add = () => change("set_fact", { key: key.value, value: value.value });
  const adding = form(add, h("div.row", {}, key, value, h("button.primary", {}, t.add)));
  openDialog(user ? t.factsOf(user) : t.facts, "sheet", adding, problem, list);
  show();
}

const input = (label, more) => h("input", { "aria-label": label, required: true, maxLength: 300, ...more });

const heading = ({ key, value, speaker }) =>
  h("span.fact", {}, h("b", {}, speaker ? `${key} (${speaker})` : key), ` ${value}`);

function origin({ quote, created_at, thread_id, message_id }) {
  const words = message_id ? h("a", { href: linkTo(thread_id, message_id) }, `“${quote}”`) : t.byHand;
  return h("small", {}, words, ` · ${day(created_at)}`);
}

function card(fact, change) {
  const { key, value } = fact;
  const top = h("div");
  const show = () =>
    fill(top, h("div.row", {}, heading(fact), iconButton("edit", t.correct, correct), iconButton("trash", t.delete, remove)));

  function correct() {
    const field = input(t.correct, { value });
    const save = () => change("set_fact", { key, value: field.value, instead_of: value });
    fill(top, form(save, h("div.row", {}, h("b", {}, key), field, button(t.cancel, show), h("button.primary", {}, t.save))));
    field.select();
  }

  function remove() {
    const sure = button(t.reallyDelete, () => change("delete_fact", { key, value }), "danger");
    fill(top, h("div.row", {}, heading(fact), button(t.cancel, show), sure));
    sure.focus();
  }

  const earlier = (old) => h("small", {}, `${t.before}: ${old.value} · ${day(old.created_at)}`);
  return h("div.card", {}, show(), origin(fact), fact.earlier.toReversed().map(earlier));
}
