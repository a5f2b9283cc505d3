// Requests to the server. They wait out an outage, a full queue or a missing key, so callers only see final errors.
// All addresses are relative, so the page also works behind a proxy.

import {state, update} from "./state.js";

const FIRST_PAUSE = 1000, LONGEST_PAUSE = 5000;  // milliseconds
const MAX_FAILURES = 5;  // of one request, although the server answers others

export class RequestError extends Error {
  constructor(message, {field = null, mayPass = false} = {}) {
    super(message);
    this.field = field;  // the request's field that would mend it
    this.mayPass = mayPass;  // whether the same request could work later
  }
}

export function sleep(milliseconds) {
  return new Promise(resolve => setTimeout(resolve, milliseconds));
}

export async function requestJSON(path, body, signal) {
  const {json} = await request(path, body, signal);
  if (!json) throw new RequestError("A proxy answered in place of the server.", {mayPass: true});
  return json;
}

// Gives {content, json, headers}. `body` is a FormData, a value for JSON, or null for a GET.
export async function request(path, body, signal) {
  let failures = 0;
  while (true) {
    signal?.throwIfAborted();
    const key = state.key;
    const answer = await send(path, body, signal);
    signal?.throwIfAborted();  // so a slow answer never replaces a newer one
    if (answer.ok) {
      return answer;
    } else if (answer.needsKey) {
      if (key === state.key) await untilKeyIsAccepted();
    } else if (answer.status === 429) {
      await sleep(FIRST_PAUSE);
    } else if (answer.isOutage && ++failures < MAX_FAILURES) {
      await untilServerAnswers(answer, FIRST_PAUSE * failures);
    } else {
      throw errorOf(answer);
    }
  }
}

async function send(path, body, signal) {
  const options = {method: body ? "POST" : "GET", body, headers: {}, signal};
  if (state.key) options.headers["Authorization"] = `Bearer ${state.key}`;
  if (body && !(body instanceof FormData)) {
    options.headers["Content-Type"] = "application/json";
    options.body = JSON.stringify(body);
  }
  try {
    const response = await fetch(path, options);
    const {ok, status, headers} = response;
    const content = await response.blob();
    const json = headers.get("Content-Type")?.startsWith("application/json") ? JSON.parse(await content.text()) : null;
    const needsKey = headers.get("WWW-Authenticate") === "Bearer";
    // Our own faults are a 500 with JSON. Any other 5xx is a proxy's.
    const isOutage = status > 500 || (status === 500 && !json);
    return {ok, status, headers, content, json, needsKey, isOutage};
  } catch {
    return {isOutage: true};
  }
}

function errorOf({status, json}) {
  if (!status) return new RequestError("The connection broke each time that the request was sent.", {mayPass: true});
  if (typeof json?.error !== "string") {
    const cause = {413: " The request is too large for it.", 504: " The request takes too long for it."}[status] ?? "";
    return new RequestError(`A proxy answered with HTTP ${status}.${cause}`, {mayPass: true});
  }
  return new RequestError(json.error, {field: json.field, mayPass: status !== 400 && status !== 413});
}

// All requests share one wait, which goes on even if they are cancelled. So its message always goes away.
function shared(wait) {
  let waiting = null;
  return (...parameters) => waiting ??= wait(...parameters).finally(() => waiting = null);
}

const untilServerAnswers = shared(async ({status}, pause) => {
  const detail = status ? ` (HTTP ${status})` : "";
  update({outage: `The server does not answer${detail}. Trying again…`});
  do {
    await sleep(Math.min(pause, LONGEST_PAUSE));
    pause *= 2;
  } while ((await send("health")).isOutage);
  update({outage: null});
});

let onNewKey = () => {};

export function setKey(key) {
  update({key: key.trim()});
  onNewKey();
}

const untilKeyIsAccepted = shared(async () => {
  let triedKey = state.key;
  do {
    update({keyProblem: triedKey ? "That is not this server's API key." : "This server needs its API key."});
    if (state.key === triedKey) await new Promise(resolve => onNewKey = resolve);
    triedKey = state.key;
  } while ((await send("models")).needsKey);
  update({keyProblem: null});
});

// Nothing works without the models, so this never gives up.
export async function loadModels() {
  while (true) {
    try {
      const models = (await requestJSON("models")).filter(each => each.reads);
      const modelsError = models.length ? null : "No model of this server translates or transcribes.";
      return update({models, model: models[0] ?? null, modelsError});
    } catch (error) {
      update({modelsError: error.message});
      await sleep(LONGEST_PAUSE);
    }
  }
}
