// Draws the text, its translation, and the details of one sentence.

import {copyLabel} from "./clipboard.js";
import {byId, element, explained, redraw, setParagraphs, setText} from "./dom.js";
import {chosenCandidate, describedSentence, isUpToDate, sentences, state} from "./state.js";
import {choose, originOfCursor, point, segmentsOf, select} from "./typing.js";

const nodes = new WeakMap();  // from a sentence or a word to its element

export function renderText() {
  const isShown = state.model?.reads !== "audio";
  const sentence = isShown ? describedSentence() : undefined;
  const origin = originOfCursor();
  byId("panes").hidden = !isShown;
  byId("details").hidden = !sentence;
  renderLanguages(state.model ?? {});
  renderSource(origin);
  renderResult(sentence);
  if (sentence) renderDetails(sentence, origin);
}

function renderLanguages({source, target}) {
  setText(byId("source-language"), source?.name ?? "Text");
  setText(byId("target-language"), target?.name ?? "Result");
  const languages = {"source": source, "copy-of-source": source, "result": target, "candidates": target};
  for (const [id, language] of Object.entries(languages)) {
    Object.assign(byId(id), {dir: language?.direction ?? "auto", lang: language?.code ?? ""});
  }
}

function renderSource(origin) {
  const text = state.text + "\n";  // an empty last line needs its height too
  redraw(byId("copy-of-source"), [text, origin?.start, origin?.end], () => {
    if (!origin) return [text];
    const mark = element("mark", {}, [text.slice(origin.start, origin.end)]);
    return [text.slice(0, origin.start), mark, text.slice(origin.end)];
  });
}

function renderResult(described) {
  const result = byId("result");
  result.ariaBusy = byId("details").ariaBusy = !isUpToDate();
  redraw(result, [state.translation], () => [
    ...sentences().flatMap(each => [each.gap, sentenceNode(each)]),
    state.translation?.tail ?? "",
  ]);
  for (const sentence of sentences()) {
    const candidate = chosenCandidate(sentence);
    const node = nodes.get(sentence);
    redraw(node, [candidate], () => segmentsOf(candidate).map(each => each.isWord ? wordNode(sentence, each) : each.text));
    node.classList.toggle("flagged", candidate.flags.length > 0);
    node.classList.toggle("current-sentence", sentence === described && sentences().length > 1);
  }
  result.querySelector(".current-word")?.classList.remove("current-word");
  if (state.cursor?.word) nodes.get(state.cursor.word).classList.add("current-word");
  setText(byId("copy"), copyLabel("translation"));
  byId("copy").disabled = !state.text.trim();
}

function sentenceNode(sentence) {
  const node = element("span", {});
  node.onclick = event => {
    if (event.target === node) select({sentence, word: null});
    revealCursor();
  };
  nodes.set(sentence, node);
  return node;
}

function wordNode(sentence, word) {
  const node = element("span", {}, [word.text]);
  node.onclick = () => select({sentence, word});
  // Not `pointerover`, which also fires when the text scrolls under a resting pointer.
  node.onpointermove = () => {
    if (state.cursor?.word !== word) point({sentence, word});
  };
  nodes.set(word, node);
  return node;
}

export function revealCursor() {
  nodes.get(state.cursor?.word)?.scrollIntoView({block: "nearest"});
}

function renderDetails(sentence, origin) {
  const chosen = chosenCandidate(sentence);
  const word = state.cursor?.word?.text;
  const sourceWord = origin ? state.text.slice(origin.start, origin.end) : null;
  redraw(byId("origin"), [word, sourceWord], () => {
    if (!sourceWord) return ["Click a word, or use the arrow keys, to look closer."];
    return ["“", element("bdi", {}, [word]), "” comes from “", element("bdi", {}, [sourceWord]), "”."];
  });
  setParagraphs(byId("flags"), explained(chosen.flags));

  // The chosen one stays in the list, so that no button moves.
  const candidates = sentence.candidates.length > 1 ? sentence.candidates : [];
  redraw(byId("candidates"), [sentence], () => candidates.map(each => candidateButton(sentence, each)));
  candidates.forEach((each, index) => byId("candidates").children[index].ariaPressed = each === chosen);
}

function candidateButton(sentence, candidate) {
  const properties = {
    className: candidate.flags.length ? "flagged" : "",
    title: explained(candidate.flags).join(" "),
    onclick: () => choose(sentence, candidate),
  };
  return element("button", properties, [candidate.text]);
}
