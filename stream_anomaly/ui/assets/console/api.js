// Requests to the service. The session is sent in a header, never as a cookie, so no other site can use it.

const SESSION = `stream-anomaly session ${location.pathname}`;
const TIMEOUT = 20_000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const isSignedIn = () => localStorage.getItem(SESSION) !== null;
export const signOut = () => localStorage.removeItem(SESSION);
export const onSessionChange = (listener) => addEventListener("storage", ({ key }) => key === SESSION && listener());

// `secret` is the token, or the code of a link.
export async function signIn(secret) {
  localStorage.setItem(SESSION, (await send("POST", "session", undefined, secret)).session);
}

export function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  return send("GET", `${path}?${new URLSearchParams(given)}`);
}

export async function send(method, path, body, secret = localStorage.getItem(SESSION)) {
  const headers = { authorization: `Bearer ${secret}` };
  const reply = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT) });
  const content = await reply.json();
  if (!reply.ok) throw new Refusal(reply.status, content.error);
  return content;
}
