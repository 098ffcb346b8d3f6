// A file of examples: first what would come of it, and then its import.

import { changed, post } from "./api.js";
import { actions, address, button, fault, h, labelled, options, passage, show, soft, table } from "./dom.js";
import { count, plain, worded } from "./words.js";

const MOST_BYTES = 100_000_000;
const ENCODINGS = ["utf-8", "utf-16", "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "gb18030", "big5", "cp932", "cp949"];

function findings({ duplicates, skipped, rejected, errors, notices }) {
  const causes = errors.map(({ place, error }) => [place, plain(error)]);
  const listed = rejected > errors.length ? ` The first ${errors.length}:` : "";
  return [
    duplicates > 0 && soft(`It already has ${count(duplicates, "row")}.`),
    skipped > 0 && soft(`${count(skipped, "row is", "rows are")} skipped.`),
    rejected > 0 && [fault(`${count(rejected, "row")} cannot be used.${listed}`), table("Rejected rows", ["Where", "Why"], causes)],
    notices.length > 0 && h("ul", { class: "soft notices" }, notices.map((notice) => h("li", {}, plain(notice)))),
  ];
}

export function upload(root, agent) {
  const picker = h("input", { type: "file", onchange: pick });
  const [reading, outcome] = [h("section", { class: "card stack" }), h("section", { class: "card stack", "aria-live": "polite" })];
  const choosers = {};
  let latest = 0;
  let columns, bar, tasksBefore;
  show(
    root,
    h(
      "section",
      { class: "card stack" },
      h("h2", {}, "Teach it from a file"),
      soft("Each row needs a task and its right answer. CSV, TSV, Excel, JSON and chat logs all work. You see a preview before anything is stored."),
      labelled("File", picker),
    ),
    reading,
    outcome,
  );

  function pick() {
    columns = null;
    for (const name of Object.keys(choosers)) delete choosers[name];
    show(reading);
    return picker.files[0] ? check() : show(outcome);
  }

  function send(...more) {
    const chosen = Object.entries(choosers).filter(([, box]) => box.selectedIndex);
    const how = chosen.map(([name, box]) => [name.replace("also", "input"), box.value]);
    if (choosers.also?.value && !choosers.input.value) how.unshift(["input", "input"]);
    return post(agent, "examples", picker.files[0], [["name", picker.files[0].name], ...how, ...more]);
  }

  function offer(names) {
    if (columns?.length || columns?.length === names.length) return;
    columns = names;
    const choose = (key, label, first, values, ...more) => {
      choosers[key] ??= h("select", { onchange: check }, options([["", first], ...values.map((one) => [one, one])]), more);
      return labelled(label, choosers[key]);
    };
    const fields = names.length > 0 && [
      choose("input", "Column of the task", "Automatic", names),
      choose("also", "Joined with the column", "None", names),
      choose("fields", "Names of those columns", "Left out", [], options([["1", "Kept, as fields"]])),
      choose("expected", "Column of the right answer", "Automatic", names),
      choose("subject", "Whose data, for erasing", "Automatic", names, options([["", "No column"]])),
    ];
    show(reading, h("h2", {}, "How to read it"), h("div", { class: "columns" }, fields, choose("encoding", "Text encoding", "Automatic", ENCODINGS)));
  }

  async function check() {
    const mine = ++latest;
    if (picker.files[0].size > MOST_BYTES) return show(outcome, fault("The page takes files of up to 100 MB. Split this one, or use habitd import."));
    show(outcome, soft("Reading…"));
    const found = await send().catch((error) => ({ problem: error.message }));
    if (mine !== latest) return;
    if (found.columns) offer(found.columns);
    if (found.problem) return show(outcome, fault(found.problem));
    const rows = found.preview.map((row) => [passage(row.input), passage(worded(row.expected), "answer")]);
    show(
      outcome,
      h("h2", {}, found.imported ? `${count(found.imported, "new example")}` : "Nothing new to import"),
      rows.length > 0 && table("The first rows", ["Task", "Right answer"], rows),
      findings(found),
      found.imported > 0 && actions(button(`Import ${count(found.imported, "example")}`, () => store(found.imported), "primary")),
    );
  }

  async function store(total) {
    [bar, tasksBefore] = [h("progress", { max: total, "aria-label": "Imported" }), agent.tasks];
    picker.disabled = reading.inert = true;
    show(outcome, soft("Importing…"), bar);
    const done = await send(["confirm", 1]).catch((error) => ({ problem: error.message }));
    picker.disabled = reading.inert = false;
    changed();
    if (done.problem) return show(outcome, fault(done.problem), actions(button("Check it again", check)));
    picker.value = "";
    show(reading);
    const link = (tab, text) => h("a", { href: address(agent.name, tab) }, text);
    const next = h("p", {}, "It uses them from now on. ", link("Home", "Try a task"), ", or ", link("Train", "train it"), ".");
    show(outcome, h("h2", { tabindex: -1 }, `Imported ${count(done.imported, "example")}`), next, findings(done)).firstChild.focus();
  }

  return (now) => {
    agent = now;
    if (bar) bar.value = agent.tasks - tasksBefore;
  };
}
