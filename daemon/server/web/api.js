// Requests to the daemon.

import { parsed } from "./words.js";

// `status` is HTTP's, or "silent" or "unreachable" if no reply came.
const refusal = (message, status) => Object.assign(new Error(message), { status });

export async function request(path, { body, seconds, token = sessionStorage.token } = {}) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const sending = body && { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) };
  let response, text;
  try {
    response = await fetch(path, { headers, signal: seconds && AbortSignal.timeout(1000 * seconds), ...sending });
    text = await response.text();
  } catch (error) {
    if (error.name === "TimeoutError") throw refusal("The daemon is not responding.", "silent");
    throw refusal("The daemon cannot be reached. It may have stopped.", "unreachable");
  }
  const isJson = response.headers.get("content-type")?.includes("json");
  if (response.ok && isJson) return parsed(text);
  throw refusal(isJson ? parsed(text).error : `The daemon failed with HTTP ${response.status}.`, response.status);
}

const own = (agent, what, query) => `page/${agent.name}/${what}?${new URLSearchParams(query)}`;

export const get = (agent, what, query) => request(own(agent, what, query));
export const post = (agent, what, body = {}, query) => request(own(agent, what, query), { body });
export const postPublic = (agent, what, body = {}) => request(`v1/agents/${agent.name}/${what}`, { body });

// Has the page read the daemon's state now, and not at its next poll.
export const changed = () => dispatchEvent(new Event("changed"));
