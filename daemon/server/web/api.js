import { $ } from "./dom.js";

// The link's token leaves the address bar at once, and lasts as long as the tab.
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  sessionStorage.token = token;
  history.replaceState(null, "", location.pathname);
}

$("login").firstElementChild.onsubmit = (event) => {
  sessionStorage.token = event.target.token.value.trim();
  event.target.token.value = "";
  setTimeout(() => dispatchEvent(new Event("hashchange")));
};

export async function request(path, body) {
  const headers = sessionStorage.token ? { authorization: `Bearer ${sessionStorage.token}` } : {};
  const sending = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { headers, ...sending });
  const said = await response.json().catch(() => ({ error: `HTTP ${response.status}` }));
  const shutOut = response.status === 401 || (response.status === 403 && path === "v1/status");
  if (shutOut && !$("login").open) $("login").showModal();
  if (!response.ok) throw new Error(said.error);
  return said;
}

export const get = (agent, what, query = {}) =>
  request(`page/${agent.name}/${what}?${new URLSearchParams(query)}`);
export const post = (agent, what, body = {}) => request(`v1/agents/${agent.name}/${what}`, body);
export const change = (agent, body) => request(`page/${agent.name}/memory`, body);
