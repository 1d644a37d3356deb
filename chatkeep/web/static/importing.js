// Bringing an export in.
import { follow } from "./api.js";
import { button, fill, h } from "./dom.js";
import { errorBox, note, openDialog } from "./panels.js";
import { announce, state } from "./state.js";
import { t } from "./words.js";

let open = null;

export async function openImport(files = []) {
  if (!open?.dialog.open) {
    const picker = h("input", { type: "file", multiple: true, hidden: true });
    picker.onchange = () => openImport([...picker.files]).then(() => (picker.value = ""));
    const choose = button(t.chooseFile, () => picker.click(), "primary");
    const zone = h("div.drop", {}, h("p", {}, t.importHint), choose, picker);
    const reports = h("div", { "aria-live": "polite" });
    const dialog = openDialog(t.import, "centred", zone, state.user && note(t.importFor(state.user)), reports);
    choose.focus();
    open = { dialog, reports };
  }
  for (const file of files) {
    const body = h("div");
    open.reports.append(h("div.card", {}, h("b", {}, file.name), body));
    await importFile(file, body);
    announce("stored");
  }
}

async function importFile(file, body) {
  const label = note(t.stages.read(0));
  fill(body, label, h("progress"));
  try {
    const query = new URLSearchParams({ name: file.name, user: state.user ?? "" });
    const report = await follow(`import?${query}`, file, ({ stage, count }) => fill(label, t.stages[stage](count)));
    fill(
      body,
      (report.imported > 0 || !report.refused) && h("p", {}, t.imported(report.imported, report.threads)),
      report.already_there > 0 && note(t.alreadyThere(report.already_there)),
      report.forgotten > 0 && note(t.staysForgotten(report.forgotten)),
      report.refused > 0 && problems(report),
    );
  } catch (error) {
    fill(body, errorBox(error.message));
  }
}

function problems(report) {
  const box = errorBox(t.refused(report.refused));
  box.append(h("ul", {}, report.problems.map((problem) => h("li", {}, problem))));
  return box;
}
