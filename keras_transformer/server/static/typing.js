// What the user does with a text: typing it, looking at its translation, and choosing candidates.

import {requestJSON, sleep} from "./client.js";
import {chosenCandidate, isUpToDate, sentences, state, translatedText, update} from "./state.js";

const TYPING_PAUSE = 300;  // milliseconds
const ALTERNATIVES = 3;

let translating = new AbortController();
let latestTranslation = Promise.resolve();

export function type(text) {
  update({text, details: state.details === "open" ? "auto" : state.details});
  latestTranslation = translate(TYPING_PAUSE);
}

export function translateAgain() {
  update({translation: null, cursor: null, clicked: null});
  latestTranslation = translate(0);
}

// The translation of the text as it is by then, or "" if there is none.
export async function finishedTranslation() {
  let awaited;
  while (awaited !== latestTranslation) {
    awaited = latestTranslation;
    await awaited;
  }
  return isUpToDate() ? translatedText() : "";
}

async function translate(delay) {
  translating.abort();
  translating = new AbortController();
  const {signal} = translating;
  const {text, model} = state;
  if (!text.trim() || model?.reads !== "text") return show(null);
  await sleep(delay);
  try {
    const fields = {q: text, model: model.name, alternatives: ALTERNATIVES, sentences: true};
    show(parsed(await requestJSON("translate", fields, signal), text, model));
  } catch (error) {
    if (!signal.aborted) show({model, text, sentences: [], tail: "", error});
  }
}

function show(translation) {
  const sentence = translation?.sentences.find(each => each.id === state.cursor?.sentence.id);
  update({translation, cursor: sentence ? {sentence, word: null} : null, clicked: null});
}

// A sentence's id survives edits to the other sentences, and so does the choice that is stored under it.
function parsed(answer, text, model) {
  const output = answer.translatedText;
  const occurrences = new Map();
  let read = 0, written = 0;
  const found = answer.sentences.map(({q, candidates}) => {
    occurrences.set(q, (occurrences.get(q) ?? 0) + 1);
    const id = JSON.stringify([model.name, q, occurrences.get(q)]);
    const start = text.indexOf(q, read);
    const outputStart = output.indexOf(candidates[0].text, written);
    const gap = output.slice(written, outputStart);
    read = start + q.length;
    written = outputStart + candidates[0].text.length;
    const choice = state.choices.get(id);
    if (choice && !candidates.some(each => each.text === choice.text)) candidates.push(choice);
    return {id, source: q, start, gap, candidates};
  });
  return {model, text, sentences: found, tail: output.slice(written)};
}

const segmenter = new Intl.Segmenter(undefined, {granularity: "word"});

// A candidate's words, and what lies between them. `start` and `end` count code points, as the server does.
export function segmentsOf(candidate) {
  let end = 0;
  candidate.segments ??= Array.from(segmenter.segment(candidate.text), ({segment, isWordLike}) => {
    const start = end;
    end += [...segment].length;
    return {text: segment, isWord: isWordLike, start, end};
  });
  return candidate.segments;
}

export function choose(sentence, candidate) {
  state.choices.set(sentence.id, candidate);
  select({sentence, word: null});
}

export function select(cursor) {
  Object.assign(state, {clicked: cursor, details: "open"});
  point(cursor);
}

export function point(cursor) {
  update({cursor});
  if (cursor?.word && state.translation.model.aligns) align(cursor.sentence);
}

// Selects the next word, or with -1 the one before.
export function moveCursor(step) {
  const places = sentences().flatMap(sentence => {
    const words = segmentsOf(chosenCandidate(sentence)).filter(each => each.isWord);
    return words.map(word => ({sentence, word}));
  });
  const {sentence, word} = state.cursor ?? {};
  const startOfSentence = places.find(each => each.sentence === sentence) ?? places[0];
  const next = word ? places[places.findIndex(each => each.word === word) + step] : startOfSentence;
  if (next) select(next);
}

let aligning = null;  // {candidate, controller}

async function align(sentence) {
  const candidate = chosenCandidate(sentence);
  if (candidate.alignment || aligning?.candidate === candidate) return;
  aligning?.controller.abort();
  const controller = new AbortController();
  aligning = {candidate, controller};
  const fields = {model: state.translation.model.name, q: sentence.source, translatedText: candidate.text};
  try {
    candidate.alignment = (await requestJSON("align", fields, controller.signal)).alignment;
  } catch {
    // The word goes without its source for now. Pointing at it asks again.
  }
  if (!controller.signal.aborted) aligning = null;
  update();
}

// Where in the typed text the cursor's word comes from, as {start, end}, or null if that is not known.
export function originOfCursor() {
  if (!state.cursor?.word || !isUpToDate()) return null;
  const {sentence, word} = state.cursor;
  const link = chosenCandidate(sentence).alignment?.find(([, , start, end]) => start < word.end && word.start < end);
  if (!link) return null;
  const offset = codePoints => sentence.start + [...sentence.source].slice(0, codePoints).join("").length;
  return {start: offset(link[0]), end: offset(link[1])};
}
