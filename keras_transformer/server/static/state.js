// All that the page knows. Actions change it and call `update`. The views then draw the page from it alone.

export const state = {
  // The server
  models: [],
  model: null,  // the chosen one
  key: "",
  keyProblem: null,  // a message, while the server wants a key
  outage: null,  // a message, while it does not answer
  modelsError: null,

  // Typing
  text: "",
  translation: null,  // {model, text, sentences, tail, error}. It may be that of an earlier text
  choices: new Map(),  // from a sentence's id to the candidate that the user chose
  cursor: null,  // {sentence, word}: what is pointed at. `word` may be null
  clicked: null,  // where the cursor returns when the pointer leaves the translation
  details: "auto",  // "open", "closed", or "auto", which is open except on a phone
  isPhone: false,

  // Files
  jobs: [],
  format: "txt",  // of transcripts
  isDragging: false,

  copying: null,  // {owner, status}. The owner is a job, or "translation"
};

let render = () => {};

export function onUpdate(listener) {
  render = listener;
}

export function update(changes = {}) {
  Object.assign(state, changes);
  render();
}

export function isUpToDate() {
  if (!state.translation) return !state.text.trim();
  return state.translation.text === state.text && state.translation.model === state.model;
}

export function sentences() {
  return state.translation?.sentences ?? [];
}

export function chosenCandidate(sentence) {
  const choice = state.choices.get(sentence.id);
  return sentence.candidates.find(each => each.text === choice?.text) ?? sentence.candidates[0];
}

export function translatedText() {
  const parts = sentences().map(each => each.gap + chosenCandidate(each).text);
  return parts.join("") + (state.translation?.tail ?? "");
}

// The one sentence that the details are about, or undefined if they are not shown.
export function describedSentence() {
  if (state.details === "closed" || (state.details === "auto" && state.isPhone)) return undefined;
  const firstFlagged = sentences().find(each => chosenCandidate(each).flags.length);
  return state.cursor?.sentence ?? firstFlagged ?? sentences()[0];
}
