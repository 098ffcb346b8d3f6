// The token, from a link or the dialog. It lasts as long as the tab.

import { changed, request } from "./api.js";
import { $, show } from "./dom.js";
import { plain } from "./words.js";

export const EXPIRED = "This link or token is not valid. A link lasts only until the daemon restarts.";

export function askToSignIn(why) {
  show($("login-why"), why);
  if (!$("login").open) $("login").showModal();
}

// Keeps the token only if the daemon knows it, so that a bad one never replaces a good one.
async function signIn(pasted) {
  const token = (new URLSearchParams(pasted.split("#")[1]).get("token") ?? pasted).trim();
  if (!/^[ -~]+$/.test(token)) return askToSignIn("That is not a token: one has only Latin letters, digits and punctuation.");
  try {
    if (!(await request("page/session", { token, seconds: 5 })).proven) return askToSignIn(EXPIRED);
  } catch (error) {
    return askToSignIn(error.status === 401 ? EXPIRED : plain(error.message));
  }
  sessionStorage.token = token;
  $("login").close();
}

// A link's token leaves the address bar at once.
export async function takeToken() {
  const [link, rest] = [location.hash, new URLSearchParams(location.hash.slice(1))];
  if (!rest.has("token")) return;
  rest.delete("token");
  history.replaceState(null, "", `${location.pathname}${rest.size ? `#${rest}` : ""}`);
  await signIn(link);
}

$("login-close").onclick = () => $("login").close();
$("login").firstElementChild.onsubmit = async (event) => {
  event.preventDefault();
  const pasted = event.target.token.value;
  event.target.reset();
  await signIn(pasted);
  changed();
};
