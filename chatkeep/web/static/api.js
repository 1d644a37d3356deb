// Calls to the server, which all need the secret from the printed link.
import { t } from "./words.js";

export function takeSecret() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (secret) {
    localStorage.secret = secret;
    history.replaceState(null, "", "/");
  }
  return Boolean(secret);
}

async function post(path, body, signal) {
  const headers = { authorization: `Bearer ${localStorage.secret}` };
  const response = await fetch(`/api/${path}`, { method: "POST", headers, body, signal }).catch(
    (error) => Promise.reject(signal?.aborted ? error : new Error(t.unreachable)),
  );
  if (response.ok) return response;
  if (response.status === 401) throw new Error(t.locked);
  throw failure(await response.json().catch(() => ({ error: response.statusText })));
}

// The server's own words are English, so another language says first what kind of error it is.
function failure({ error, kinds = [] }) {
  const cause = kinds.map((kind) => t.causes[kind]).find(Boolean);
  return new Error(cause ? `${cause}\n${error}` : error);
}

// Half of a surrogate pair is not valid JSON to the server.
const asJson = (fields) =>
  JSON.stringify(fields, (_, value) => (value?.toWellFormed ? value.toWellFormed() : value));

export const call = async (action, fields = {}) => (await post(action, asJson(fields))).json();

// Reports each state of a long request, and returns its result.
export async function follow(path, body, onState, signal) {
  const response = await post(path, body instanceof Blob ? body : asJson(body), signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error(t.unreachable);
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const state of lines.filter(Boolean).map((line) => JSON.parse(line))) {
      if (state.error) throw failure(state);
      if (state.result) return state.result;
      onState(state);
    }
  }
}
