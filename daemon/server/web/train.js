// Training: what it has and wants, an estimate, its progress, and each version with its test.

import { changed, get, post, postPublic } from "./api.js";
import { actions, button, fault, h, keep, passage, pill, show, soft } from "./dom.js";
import { count, percent, plain, when } from "./words.js";

const STAGES = {
  preparing: "Gathering the examples",
  starting: "Starting",
  loading: "Loading the model",
  converting: "Saving the new version",
  "training the encoder": "Training the fast model",
  "testing the encoder": "Testing the fast model",
  scoring: "Scoring it on your examples",
  gating: "Testing the new version against the one in use",
  calibrating: "Finding where it can answer faster",
  gauging: "Measuring how often it is right",
  "measuring knowledge": "Checking which tips it still needs",
  "evolving knowledge": "Improving its tips",
  evolving: "Improving its tips",
  exploring: "Practising",
};
const STATES = {
  serving: ["In use", "good"],
  promoted: ["Passed, not in use"],
  candidate: ["Not tested yet", "warn"],
  refused: ["Not taken", "warn"],
  "rolled back": ["Rolled back"],
  erased: ["Erased"],
};

function verdictOf({ promoted, provisional, fixed, broke, tested }, shadows) {
  const score = `On ${count(tested, "example")} that it had not trained on, it fixed ${fixed} and broke ${broke}.`;
  if (provisional) return `${score} That is too few to be sure, so it is tested again as more come in.`;
  if (shadows) return `${score} That is no clear gain yet, so it waits, and is tested again as more come in.`;
  return `${score} ${promoted ? "It passed." : "That is no clear gain, so it was not taken."}`;
}

const outcome = (id, passed) => `${id} ${passed ? "passed" : "did not pass"} its test`;

function ending({ error, verdict }) {
  if (error === "the cycle was stopped") return h("p", {}, "Training was stopped.");
  if (error) return fault(error);
  const { encoder, adapter } = verdict;
  const ends = [encoder?.id && outcome(`the fast model ${encoder.id}`, encoder.promoted), adapter && outcome(adapter, verdict.promoted)].filter(Boolean);
  return h("p", {}, ends.length ? `Training ended: ${ends.join(", and ")}.` : `${plain(verdict.reason)}.`);
}

function readiness({ examples, for_testing, can_train, wanted, trains }) {
  if (!trains) return soft("This agent's model runs elsewhere, and learns from its memory alone.");
  const advice = !can_train
    ? "That is too few to train: about one in seven is kept back to test the result, and none is yet."
    : examples < wanted
      ? `You can train now, but only ${for_testing} would be kept back to test the result, so your later feedback goes on testing it.`
      : `${for_testing} are kept back to test the result.`;
  return [
    h("p", {}, "It has ", h("b", {}, count(examples, "example")), examples < wanted ? `, and wants about ${wanted}.` : ", which is enough."),
    h("progress", { max: wanted, value: examples, "aria-label": "Examples" }),
    soft(advice),
  ];
}

function cost({ minutes, gigabytes, device, measured }) {
  const basis = measured ? "The time is from its last training." : "These are calculated, not measured.";
  const time = count(Math.max(Math.round(minutes), 1), "minute");
  return h("p", {}, "About ", h("b", {}, time), " and ", h("b", {}, `${gigabytes} GB`), ` of memory on the ${device}. ${basis} The agent goes on answering meanwhile.`);
}

// A button that asks first: `question()` gives what to show beside the button that does it.
function confirmed(label, question, answer, work, tone) {
  const place = h("div", { class: "stack" });
  const back = () => show(place, actions(first)) && first.focus();
  const first = button(label, async () => {
    const cancel = button("Cancel", back);
    const asked = await question();
    show(place, asked, actions(button(answer, () => work().then(back).then(changed), "primary"), cancel));
    cancel.focus();
  }, tone);
  return show(place, actions(first));
}

export function train(root, agent) {
  const [ready, control, last] = [h("div", { class: "stack tight" }), h("div", { class: "stack" }), h("div", { role: "status" })];
  const [stage, bar, versions] = [h("p"), h("progress", { "aria-label": "Progress" }), h("div", { class: "stack" })];
  const about = soft("Training builds the examples into the model. The new version is used only if it tests better, and you can roll it back.");
  show(root, h("section", { class: "card stack" }, h("h2", {}, "Train the model"), about, ready, control, last), versions);

  const start = () => confirmed("Train…", async () => cost(await get(agent, "estimate")), "Start training", () => postPublic(agent, "train"), "primary");
  const stop = () => [stage, bar, actions(button("Stop", () => post(agent, "stop").then(changed)))];

  function version(one, n, rollsBack, running) {
    const listed = (what, total, inputs) =>
      inputs.length > 0 && h("details", {}, h("summary", {}, `${what} ${total}`), h("ul", {}, inputs.map((input) => h("li", {}, passage(input)))));
    const question = () => h("p", {}, `Stop using ${one.id}, and go back to what was used before? Its examples stay in memory.`);
    return h(
      "li",
      {},
      h("p", { class: "marks" }, h("b", {}, one.id), one.part === "encoder" && pill("Fast model"), pill(...STATES[one.state])),
      one.verdict && h("p", {}, verdictOf(one.verdict, one.shadows)),
      h("small", {}, `${when(one.at)} · trained on ${count(one.tasks, "example")}${one.parent ? ` · builds on ${one.parent}` : ""}`),
      listed("Fixed", one.verdict?.fixed, one.fixed),
      listed("Broke", one.verdict?.broke, one.broke),
      one.state === "candidate" && !n && !running && actions(button("Test it now", () => post(agent, "gate").then(changed))),
      one.id === rollsBack && confirmed("Roll back…", question, `Roll back ${one.id}`, () => postPublic(agent, "rollback")),
    );
  }

  return async ({ cycle }) => {
    const state = await get(agent, "adapters");
    const running = Boolean(cycle && !cycle.error && !cycle.verdict);
    const can = state.trains && state.can_train;
    const hadFocus = control.contains(document.activeElement);
    keep(ready, { ...state, adapters: null }, () => readiness(state));
    keep(control, [running, can], () => (running ? stop() : can && start()));
    if (hadFocus && !control.contains(document.activeElement)) control.querySelector("button")?.focus();
    keep(last, running || cycle, () => cycle && !running && ending(cycle));
    if (running) {
      show(stage, `${STAGES[cycle.stage] ?? "Training"}${cycle.done ? `: ${percent(cycle.done)}` : "…"}`);
      bar.value = cycle.done;
    }
    keep(versions, [state.adapters, state.rolls_back, running], () => {
      const rows = state.adapters.map((one, n) => version(one, n, state.rolls_back, running));
      return rows.length > 0 && [h("h2", {}, "Versions"), h("ul", { class: "card list" }, rows)];
    });
  };
}
