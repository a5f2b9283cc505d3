// Each file is a job, with its own result or error. A result is kept in the page, so its link outlives the server.

import {request, RequestError, requestJSON} from "./client.js";
import {state, update} from "./state.js";

const MAX_RUNNING = 2;  // a browser has few connections to a server, and typing needs some
const RECORDING = /\.(aac|aiff?|amr|au|avi|caf|flac|m4a|mkv|mov|mp3|mp4|oga|ogg|opus|wav|webm|wma)$/i;

// Takes a list of {file, isFolder}.
export function addFiles(files) {
  const jobs = files.map(({file, isFolder}) => ({
    file,
    isFolder,
    model: state.model,  // until `modelFor` has checked it
    encoding: null,  // once the server has asked for one
    status: "waiting",  // then "running", and then "done" or "failed"
    controller: new AbortController(),
    result: null,  // {downloads, flags, warnings}. `downloads` has a document, or a transcript in each format
    error: null,
  }));
  state.jobs.unshift(...jobs);
  startJobs();
}

export function restart(job, changes = {}) {
  discard(job);
  Object.assign(job, {status: "waiting", controller: new AbortController(), result: null, error: null}, changes);
  startJobs();
}

export function remove(job) {
  discard(job);
  state.jobs = state.jobs.filter(each => each !== job);
  startJobs();
}

function discard(job) {
  job.controller.abort();
  for (const {url} of Object.values(job.result?.downloads ?? {})) URL.revokeObjectURL(url);
}

// A file that cannot be sent fails at once, even if others are ahead of it.
export function startJobs() {
  const waiting = state.models.length ? state.jobs.filter(each => each.status === "waiting") : [];
  for (const job of waiting) {
    try {
      job.model = modelFor(job);
      if (state.jobs.filter(each => each.status === "running").length < MAX_RUNNING) run(job);
    } catch (error) {
      Object.assign(job, {status: "failed", error});
    }
  }
  update();
}

// The chosen model, or else the first that reads this kind of file.
function modelFor({file, isFolder, model: chosen}) {
  if (isFolder) throw new RequestError("This is a folder. Drop the files that are in it.");
  const endings = state.models.find(each => each.reads === "text")?.endings ?? [];
  const isDocument = endings.some(ending => file.name.toLowerCase().endsWith(ending));
  const isRecording = /^(audio|video)\//.test(file.type) || RECORDING.test(file.name);
  let reads = (chosen ?? state.model).reads;
  if (isRecording) reads = "audio";
  if (isDocument) reads = "text";

  const model = [chosen, ...state.models].find(each => each?.reads === reads);
  if (!model) throw new RequestError("This is a recording, and the server has no speech model.");
  if (reads === "text" && !isDocument) {
    throw new RequestError(`This format is not supported. The formats are ${endings.join(", ")}.`);
  }
  if (file.size > model.maxBytes) {
    const size = Math.ceil(10 * file.size / 2 ** 20) / 10;
    throw new RequestError(`It has ${size} MiB, and the server takes at most ${model.maxBytes / 2 ** 20} MiB. Split it.`);
  }
  return model;
}

async function run(job) {
  const {signal} = job.controller;
  job.status = "running";
  try {
    const form = new FormData();
    form.set("model", job.model.name);
    form.set("file", await read(job.file), job.file.name);
    const work = job.model.reads === "audio" ? transcribe : translate;
    job.result = await work(job, form, signal);
    job.status = "done";
  } catch (error) {
    if (signal.aborted) return;
    Object.assign(job, {status: "failed", error});
    if (error.field === "encoding") job.encoding ??= "utf-8";
  }
  startJobs();
}

// Read first, because `fetch` fails for an unreadable file just as it does in an outage.
async function read(file) {
  try {
    return new Blob([await file.arrayBuffer()]);
  } catch {
    throw new RequestError("It cannot be read. If it was moved or changed, drop it again.");
  }
}

async function translate(job, form, signal) {
  if (job.encoding) form.set("encoding", job.encoding);
  const {translatedFileUrl, flags, warnings} = await requestJSON("translate_file", form, signal);
  const token = translatedFileUrl.split("/").at(-1);  // behind a proxy, the rest of the address may be wrong
  const {content, headers} = await request(`download_file/${token}`, null, signal);
  const name = headers.get("Content-Disposition").split("filename*=UTF-8''")[1];
  return {downloads: {document: download(decodeURIComponent(name), content)}, flags, warnings};
}

async function transcribe(job, form, signal) {
  form.set("all_formats", "true");
  const {formats, flags} = await requestJSON("transcribe", form, signal);
  if (!formats.txt.trim()) return {downloads: {}, flags, warnings: ["No speech was found."]};
  const stem = job.file.name.replace(/(?<=.)\.[^.]*$/, "");
  const downloads = {};
  for (const [format, text] of Object.entries(formats)) {
    downloads[format] = {...download(`${stem}.${format}`, text), text};
  }
  return {downloads, flags, warnings: []};
}

// Of no known type, so that the browser never runs a translated page as if it were ours.
function download(name, content) {
  return {name, url: URL.createObjectURL(new Blob([content], {type: "application/octet-stream"}))};
}

// What a job offers now, as {name, url, text}. A SavedModel writes no subtitles.
export function downloadOf(job) {
  const downloads = job.result?.downloads ?? {};
  return downloads.document ?? downloads[state.format] ?? downloads.txt;
}
