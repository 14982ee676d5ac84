// Talking to the server, as whoever has signed in.
//
// The sign-in lives in memory only. A cookie would go to every port of this host, and the browser's
// storage is a file; an agent on this machine could get at either. A new tab asks the open ones.

/** @typedef {{ token: string, approver: string, with: "token" | "passkey" }} SignIn */

/** @type {SignIn | null} */
export let signedIn = null;

/** Fires `signin` when that changes, and `change` after each request that changed something. */
export const events = new EventTarget();

const tabs = new BroadcastChannel("sign-in");
tabs.addEventListener("message", ({ data }) => {
  if (data !== "anyone?") adopt(data);
  else if (signedIn) tabs.postMessage(signedIn);
});
tabs.postMessage("anyone?");

/** @param {SignIn | null} next */
function adopt(next) {
  if (next?.token === signedIn?.token) return;
  signedIn = next;
  events.dispatchEvent(new Event("signin"));
}

/** @param {{ token: string } | { passkey: object }} credential */
export async function signIn(credential) {
  adopt(await request("POST", "/console/sign-in", credential));
  tabs.postMessage(signedIn);
}

export async function signOut() {
  try {
    await request("DELETE", "/console/sign-in");
  } finally {
    adopt(null);
    tabs.postMessage(null);
  }
}

/**
 * @param {"GET" | "POST" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function request(method, path, body) {
  const sentAs = signedIn;
  const headers = { "content-type": "application/json", ...(sentAs && { authorization: `Bearer ${sentAs.token}` }) };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("the server does not answer, so what is shown may be out of date");
  });
  const answer = await response.json();
  if (response.status === 401 && sentAs === signedIn) adopt(null);
  if (method !== "GET") events.dispatchEvent(new Event("change"));
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}
