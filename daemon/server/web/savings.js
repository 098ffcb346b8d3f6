// What an agent with an upstream answers by itself, how often that differs, and what it saves.

import { figure, h, pill, soft } from "./dom.js";
import { count, percent } from "./words.js";

const UNITS = [["hour", 3600], ["minute", 60], ["second", 1]];

const finePercent = (share) => share.toLocaleString([], { style: "percent", maximumFractionDigits: 1 });
const amount = (value, options) => value.toLocaleString([], { signDisplay: "negative", ...options });

function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? UNITS.at(-1);
  return amount(seconds / size, { style: "unit", unit, maximumFractionDigits: 1 });
}

// By the rule of three, fewer than 3 / bound audits could not show the bound even if none differed.
function auditedError({ audited, audited_error: error, max_error }) {
  const [name, bound] = ["Audited error", `Your bound is ${finePercent(max_error)}.`];
  if (!audited) return figure(name, "–", `No local answer is audited yet. ${bound}`);
  const differed = `${Math.round(error * audited)} of ${count(audited, "audit")} differed from upstream`;
  if (audited < 3 / max_error) return figure(name, "–", `${differed}: too few to give a rate. ${bound}`);
  return figure(name, finePercent(error), [`${differed}. ${bound} `, error > max_error && pill("Above the bound", "warn")]);
}

export function savings(upstream) {
  const { model, requests, local_share, saved, spent } = upstream;
  const heading = h("div", { class: "heading" }, h("h2", {}, `In front of ${model}`));
  if (local_share == null) return [heading, soft("No request yet. That upstream model answers until this agent has proved that it can.")];
  const ways = [
    `${requests.local.toLocaleString()} local`,
    `${requests.upstream.toLocaleString()} by upstream`,
    requests.fallback && count(requests.fallback, "fallback"),
    requests.refused && `${requests.refused.toLocaleString()} refused`,
  ];
  const money = (value) => amount(value, { minimumFractionDigits: 2, maximumFractionDigits: Math.abs(value) < 1 ? 4 : 2 });
  return [
    heading,
    h(
      "div",
      { class: "figures" },
      figure("Answered locally", percent(local_share), `of recent requests. In all: ${ways.filter(Boolean).join(", ")}.`),
      auditedError(upstream),
    ),
    h(
      "div",
      { class: "figures" },
      figure("Time saved", duration(saved.seconds), "of callers’ waiting"),
      figure("Tokens saved", amount(saved.tokens), `${amount(spent.tokens)} spent`),
      spent.money > 0 && figure("Money saved", money(saved.money), `${money(spent.money)} spent`),
    ),
    h(
      "small",
      {},
      requests.local
        ? "Savings are estimates: each local answer counts as an average upstream request. Audits and local time are taken off, so they can be negative at first."
        : "Nothing is saved yet: upstream answers until this agent has proved that it stays within your bound.",
    ),
  ];
}
