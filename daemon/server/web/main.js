import { get, request, takeToken } from "./api.js";
import { chart } from "./chart.js";
import { cycles } from "./cycles.js";
import { $, empty, h, percent, show, toast } from "./dom.js";
import { inbox } from "./inbox.js";
import { memories } from "./memories.js";

const VIEWS = { inbox, memories, cycles };
const TITLES = { inbox: "Review", memories: "Memories", cycles: "Cycles" };
const POLL_MS = 2500;

let seen, place, view;

const link = (text, agent, tab, current) =>
  h("a", { href: `#${new URLSearchParams({ agent, tab })}`, "aria-current": current && "page" }, text);

const figure = (name, value, note) =>
  h("div", { class: "card" }, h("span", { class: "soft" }, name), h("b", {}, value), h("small", {}, note));

function health(text, tone) {
  show($("health"), text).className = `pill ${tone}`;
}

async function refresh() {
  takeToken();
  const status = await request("v1/status");
  const asked = new URLSearchParams(location.hash.slice(1));
  const names = Object.keys(status.agents);
  const name = names.includes(asked.get("agent")) ? asked.get("agent") : names[0];
  const tab = Object.hasOwn(VIEWS, asked.get("tab")) ? asked.get("tab") : "inbox";
  health(...(status.problems.length ? ["degraded", "warn"] : ["healthy", "good"]));
  const now = JSON.stringify([status, name, tab]);
  if (now === seen) return;

  show($("problems"), status.problems.map((problem) => h("p", { class: "card problem" }, problem)));
  show($("agents"), names.map((one) => link(one, one, tab, one === name)));
  if (!name) return show($("view"), empty("The config declares no agent yet."));
  const agent = { name, ...status.agents[name] };
  const curve = await get(agent, "curve");
  const last = curve.points.at(-1);
  show(
    $("figures"),
    figure("Accuracy", last ? percent(last.agent) : "–", last ? `look-up alone: ${percent(last.baseline)}` : "nothing graded yet"),
    figure("Memories", agent.memories.toLocaleString(), `${agent.held_out} held out`),
    figure("Tasks", agent.tasks.toLocaleString(), `${agent.waiting} waiting`),
    figure("Adapter", agent.adapter ?? "none", agent.adapter ? "in service" : "base model and memory"),
  );
  chart($("curve"), curve);
  show($("tabs"), Object.keys(VIEWS).map((one) => link(TITLES[one], name, one, one === tab)));
  if (place !== `${name} ${tab}`) {
    place = `${name} ${tab}`;
    document.onkeydown = null;
    view = VIEWS[tab](show($("view"), h("div")).firstChild, agent, refresh);
  }
  await view.update(agent);
  seen = now;
}

async function poll() {
  if (!document.hidden && !$("login").open) await refresh().catch(() => health("no connection", "bad"));
  setTimeout(poll, POLL_MS);
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  toast(event.reason.message);
});
addEventListener("hashchange", refresh);
addEventListener("resize", () => (seen = null));
poll();
