// Call the server. The token goes in a header: a cookie would reach every other port of the host too.

const TOKEN = "texstore-token";
const PROXY_FAULTS = [502, 503, 504];

export const hasToken = () => localStorage.getItem(TOKEN) !== null;
export const keepToken = (token) => localStorage.setItem(TOKEN, token);
export const forgetToken = () => localStorage.removeItem(TOKEN);

/** Take the token from the link that `texstore serve` prints, and clear it from the address. */
export async function acceptLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", "#/");
  if (!/^[!-~]+$/.test(token)) return;
  // An outdated link must not displace a token that works.
  const isRefused = () =>
    call("api/version", { headers: { Authorization: `Bearer ${token}` } }).then(
      () => false,
      (error) => error.status === 401,
    );
  if (!hasToken() || !(await isRefused())) keepToken(token);
}

export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
  return text && `?${text}`;
}

/** Give the response, or throw an error with the server's message and status. A `passing` one may not recur. */
export async function call(path, { json, ...options } = {}) {
  const headers = hasToken() ? { Authorization: `Bearer ${localStorage.getItem(TOKEN)}` } : {};
  if (json) {
    headers["Content-Type"] = "application/json";
    options.body = JSON.stringify(json);
  }
  const request = { method: options.body ? "POST" : "GET", headers, ...options };
  const response = await fetch(path, request).catch(cutOff);
  if (response.ok) return response;
  const { status } = response;
  if (PROXY_FAULTS.includes(status)) cutOff();
  const { detail } = await response.json().catch(() => ({ detail: `The server answered ${status}.` }));
  throw Object.assign(new Error(detail), { status });
}

export function cutOff() {
  throw Object.assign(new Error("The server does not answer. Is `texstore serve` running?"), {
    passing: true,
  });
}

export const ask = async (path, options) => (await call(path, options)).json().catch(cutOff);
