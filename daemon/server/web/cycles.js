import { get, post } from "./api.js";
import { button, empty, h, percent, pill, show } from "./dom.js";

export function cycles(root, agent, refresh) {
  const [present, history] = [h("div", { class: "toolbar" }), h("div")];
  show(root, present, history);
  let drawn;

  const operate = (what) => post(agent, what).then(refresh);
  const rollBack = (name) => confirm(`Withdraw ${name}, and go back to what was served before?`) && operate("rollback");

  function tasks(what, count, inputs) {
    const listed = h("ul", {}, inputs.map((input) => h("li", {}, input)));
    return count > 0 && h("details", {}, h("summary", {}, `${what} ${count}`), listed);
  }

  function row(one) {
    const when = new Date(1000 * one.created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const state = one.serving ? pill("in service", "good") : pill(one.state, one.state === "refused" ? "warn" : "");
    return h(
      "li",
      {},
      h("div", { class: "heading" }, h("p", {}, h("b", {}, one.adapter), one.reason ? ` ${one.reason}` : " awaits its gate"), state),
      h("small", {}, `${when} · ${one.tasks} tasks · from ${one.parent ?? "the base model"}`),
      tasks("Fixed", one.fixed, one.changes.fixed),
      tasks("Broke", one.broke, one.changes.broke),
      one.serving && h("div", { class: "actions" }, button("Roll back", () => rollBack(one.adapter))),
    );
  }

  return {
    async update({ cycle }) {
      const ended = cycle?.error ?? cycle?.verdict?.reason;
      show(
        present,
        cycle && !ended
          ? [h("span", {}, `${cycle.stage}, ${percent(cycle.done)}`), h("progress", { value: cycle.done })]
          : [button("Train now", () => operate("train"), { tone: "primary" }), ended && h("span", { class: "soft" }, `Last: ${ended}`)],
      );
      const adapters = (await get(agent, "cycles")).reverse();
      if (drawn === (drawn = JSON.stringify(adapters))) return; // so that what is unfolded stays so
      show(history, adapters.length ? h("ul", { class: "card list" }, adapters.map(row)) : empty("No adapter has been trained yet."));
    },
  };
}
