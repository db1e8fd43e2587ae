// Asking the console's process, and knowing whether it is there.

const TOKEN_KEY = "mcpsup-token";
const PATIENCE = 15000;
const RETRIES = 30; // a second apart, for the outcome of a job

/** Unlike a cookie, this storage is for one port alone. A browser may refuse to offer it. */
export function stored(key, value) {
  try {
    if (value) localStorage.setItem(key, value);
    return localStorage.getItem(key);
  } catch {
    return value;
  }
}

let token = new URLSearchParams(location.search).get("token") ?? stored(TOKEN_KEY);
// Another tab has been opened with the token of a console that was started again.
addEventListener("storage", (event) => event.key === TOKEN_KEY && (token = event.newValue));

/** `status` is 0 if the console cannot be reached. */
export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** `onchange` gets "live", "lost" or "locked". */
export const connection = { state: null, onchange() {} };

function note(state) {
  if (state === connection.state) return;
  if (state === "live") {
    // The token is right, so it is kept. It leaves the address bar, where a screenshot would show it.
    stored(TOKEN_KEY, token);
    history.replaceState(null, "", `/ui/${location.hash}`);
  }
  connection.onchange((connection.state = state));
}

async function request(path, options, read) {
  const headers = { authorization: `Bearer ${encodeURIComponent(token ?? "")}` };
  let response, body;
  try {
    response = await fetch(`/api/${path}`, { ...options, headers, signal: AbortSignal.timeout(PATIENCE) });
    body = await (response.ok ? read(response) : response.text());
  } catch {
    note("lost");
    throw new Refused(0, "The console cannot be reached.");
  }
  note(response.status === 401 ? "locked" : "live");
  if (response.ok) return body;
  throw new Refused(response.status, body.startsWith("{") ? JSON.parse(body).error : body);
}

const asJson = (response) => response.json();

export const get = (path, query = {}) => request(`${path}?${new URLSearchParams(query)}`, {}, asJson);
export const post = (path, body = {}) =>
  request(path, { method: "POST", body: JSON.stringify(body) }, asJson);
export const getBlob = (path) => request(path, {}, (response) => response.blob());

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Ask again and again, until `signal` is aborted. Returns a function that asks at once.
 * `failed` gets a refusal, unless it is of the whole console, which the banner shows.
 * `pause` gives the milliseconds to wait after an answer.
 */
export function poll(signal, { ask, show, failed = () => {}, pause = () => 1000 }) {
  let latest = 0;
  async function loop(turn) {
    const isCurrent = () => !signal.aborted && turn === latest;
    while (isCurrent()) {
      try {
        const answer = await ask();
        if (isCurrent()) show(answer);
        if (pause(answer)) await sleep(pause(answer));
      } catch (error) {
        if (!(error instanceof Refused)) reportError(error);
        else if (isCurrent() && ![0, 401].includes(error.status)) failed(error);
        await sleep(1000);
      }
    }
  }
  loop(latest);
  return () => loop(++latest);
}

/** A job goes on while the connection is lost, so its outcome is worth waiting for. */
async function askAfter(id, retries = RETRIES) {
  try {
    return await get(`jobs/${id}`);
  } catch (error) {
    if (error.status !== 0 || !retries) throw error;
    await sleep(1000);
    return askAfter(id, retries - 1);
  }
}

/** Start a command or a call, and follow it to its outcome. The console paces the questions. */
export async function runJob(path, body, onNews) {
  let job;
  try {
    job = await post(path, { ...body, nonce: crypto.getRandomValues(new Uint32Array(4)).join("-") });
    while (!job.is_done) {
      onNews(job);
      job = await askAfter(job.id);
    }
    return job;
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    return { failure: error.message, may_have_run: job !== undefined || error.status === 0 };
  }
}

export const cancelJob = (id) => post(`jobs/${id}/cancel`).catch(() => {});
