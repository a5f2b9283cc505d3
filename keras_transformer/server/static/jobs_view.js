// Draws the list of files.

import {copy, copyLabel} from "./clipboard.js";
import {byId, explained, redraw, setParagraphs, setText} from "./dom.js";
import {downloadOf, remove, restart} from "./jobs.js";
import {state} from "./state.js";

const PROGRESS = {waiting: "Waiting…", running: "Working…"};
const rows = new WeakMap();  // from a job to its element

export function renderJobs() {
  const isForSpeech = state.model?.reads === "audio";
  byId("files").hidden = !isForSpeech && !state.jobs.length;
  byId("files").classList.toggle("alone", isForSpeech);
  byId("no-files").hidden = state.jobs.length > 0;
  byId("format-choice").hidden = !isForSpeech && !state.jobs.some(job => job.model?.reads === "audio");
  redraw(byId("jobs"), [...state.jobs], () => state.jobs.map(job => rows.get(job) ?? newRow(job)));
  state.jobs.forEach(renderRow);
}

function newRow(job) {
  const row = byId("job").content.firstElementChild.cloneNode(true);
  row.querySelector(".name").textContent = job.file.name;
  row.querySelector(".copy").onclick = () => copy(job, downloadOf(job).text);
  row.querySelector(".retry").onclick = () => restart(job);
  row.querySelector(".remove").onclick = () => remove(job);
  row.querySelector("select").onchange = event => restart(job, {encoding: event.target.value});
  rows.set(job, row);
  return row;
}

function renderRow(job) {
  const part = name => rows.get(job).querySelector(`.${name}`);
  const progress = PROGRESS[job.status];
  const download = downloadOf(job);
  const shown = {
    progress,
    download,
    copy: download?.text,
    transcript: download?.text,
    retry: job.error?.mayPass,
    encoding: job.encoding,
  };
  for (const [name, isShown] of Object.entries(shown)) part(name).hidden = !isShown;

  setText(part("progress"), progress ?? "");
  setText(part("remove"), progress ? "Stop" : "Remove");
  setText(part("copy"), copyLabel(job));
  setText(part("transcript"), download?.text ?? "");
  setParagraphs(part("notes"), notesOf(job));
  if (download) {
    const kind = download.text ? "transcript" : "translation";
    const ariaLabel = `Download the ${kind} of ${job.file.name}`;
    Object.assign(part("download"), {href: download.url, download: download.name, title: download.name, ariaLabel});
  }
}

function notesOf({error, result}) {
  if (error?.field === "encoding") return ["It is not text in this encoding. Choose the one that it was saved in."];
  if (error) return [error.message];
  if (!result) return [];
  const notes = [...result.warnings, ...explained(result.flags)];
  if (result.downloads.txt && !result.downloads[state.format]) notes.push("This model writes no subtitles.");
  return notes;
}
