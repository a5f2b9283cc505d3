// What the views share.

const FLAGS = {
  unknown: "It holds a character that the model cannot write.",
  numbers: "Its numbers differ from those of the source.",
  omitted: "Part of the source seems to be left out.",
  untranslated: "It seems to be left untranslated.",
  repeated: "It repeats itself.",
  invented: "It may hold words that were not said.",
  cut: "It reached the length limit, and is cut short.",
  unsure: "The model is unsure of it.",
  truncated: "The model read only the start of the source.",
};

export function explained(flags) {
  return flags.map(flag => FLAGS[flag] ?? flag);
}

export function byId(id) {
  return document.getElementById(id);
}

// Every text enters the page through `append` or `textContent`, which never read it as markup.
export function element(tag, properties, children = []) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) made.append(child);
  return made;
}

const drawnFrom = new WeakMap();

// Replaces a node's children only if `inputs` have changed. So focus and selections stay, and nothing is read out twice.
export function redraw(node, inputs, makeChildren) {
  const before = drawnFrom.get(node);
  if (before?.length === inputs.length && before.every((input, index) => input === inputs[index])) return;
  drawnFrom.set(node, inputs);
  node.replaceChildren();
  for (const child of makeChildren()) node.append(child);
}

export function setText(node, text) {
  redraw(node, [text], () => [text]);
}

export function setParagraphs(node, texts) {
  redraw(node, texts, () => texts.map(text => element("p", {}, [text])));
}
