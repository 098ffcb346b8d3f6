// Polls the daemon, shows its health, and keeps one view for each agent and tab.

import { request } from "./api.js";
import { $, address, button, empty, h, keep, show, toast } from "./dom.js";
import { history } from "./history.js";
import { home } from "./home.js";
import { askToSignIn, EXPIRED, takeToken } from "./login.js";
import { memories } from "./memories.js";
import { review } from "./review.js";
import { train } from "./train.js";
import { upload } from "./upload.js";
import { plain } from "./words.js";

// A view fills its root. Its `update(agent, entered)` runs when it is opened, and after each change.
const TABS = { Home: home, Review: review, History: history, Memory: memories, Upload: upload, Train: train };
const POLL_MS = 2000;
const PATIENCE_SECONDS = 5;

const views = new Map(); // which outlive their turn, with their drafts
let status, seen, shutOut;

function health(text, tone, problems) {
  keep($("health"), text, () => text);
  $("health").className = `pill ${tone}`;
  const signIn = () => shutOut && button("Sign in", () => askToSignIn(problems[0]));
  keep($("problems"), problems, () => problems.map((one) => h("p", { class: "card problem" }, plain(one), " ", signIn())));
}

function links(nav, names, href, current) {
  keep(nav, names, () => names.map((name) => h("a", {}, name)));
  for (const link of nav.children) {
    link.href = href(link.textContent);
    link.ariaCurrent = link.textContent === current ? "page" : null;
  }
}

async function draw() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const names = Object.keys(status.agents);
  const name = names.includes(asked.get("agent")) ? asked.get("agent") : names[0];
  const tab = Object.hasOwn(TABS, asked.get("tab")) ? asked.get("tab") : "Home";
  if (!name) return show($("view"), empty("The config declares no agent yet."));
  links($("agents"), names, (one) => address(one, tab), name);
  links($("tabs"), Object.keys(TABS), (one) => address(name, one), tab);
  document.title = `${tab} · ${name} · habitd`;

  const agent = { name, events: status.events, ...status.agents[name] };
  const place = `${name} ${tab} ${agent.output}`;
  if (!views.has(place)) {
    const root = h("div", { class: "stack" });
    views.set(place, { root, update: TABS[tab](root, agent) });
  }
  const view = views.get(place);
  const entered = !view.root.isConnected;
  if (entered) show($("view"), view.root);
  const now = JSON.stringify([place, agent]);
  if (now === seen) return;
  seen = now;
  try {
    await view.update(agent, entered);
  } catch (error) {
    seen = null;
    toast(error.message);
  }
}

async function refresh() {
  await takeToken();
  try {
    status = await request("v1/status", { seconds: PATIENCE_SECONDS });
  } catch (error) {
    const was = shutOut;
    shutOut = error.status === 401 || error.status === 403;
    if (!shutOut) return health(error.status === "silent" ? "Not responding" : "Unreachable", "bad", [error.message]);
    const why = error.status === 403 ? plain(error.message) : sessionStorage.token ? EXPIRED : "This daemon needs a token.";
    if (!was && !$("login").open) askToSignIn(why);
    return health("Signed out", "warn", [why]);
  }
  shutOut = false;
  health(...(status.problems.length ? ["Needs attention", "warn"] : ["Running", "good"]), status.problems);
  return { drawing: draw() };
}

// A slow view delays the next poll only for a while, so that the health stays true.
async function poll() {
  const { drawing } = (!document.hidden && (await refresh())) || {};
  await Promise.race([drawing, new Promise((resolve) => setTimeout(resolve, 1000 * PATIENCE_SECONDS))]);
  setTimeout(poll, POLL_MS);
}

addEventListener("unhandledrejection", (event) => {
  const { status, message } = event.reason;
  if (status) event.preventDefault();
  if (status === 401) askToSignIn(sessionStorage.token ? EXPIRED : "Sign in to do this.");
  else toast(message);
});
addEventListener("hashchange", () => (status && !location.hash.includes("token=") ? draw() : refresh()));
addEventListener("changed", refresh);
addEventListener("resize", () => (seen = null));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
poll();
