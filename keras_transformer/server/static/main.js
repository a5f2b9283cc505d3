// Connects the page's controls to the actions, and the state to the views. Read state.js first.

import {loadModels, setKey} from "./client.js";
import {copy, onCopy} from "./clipboard.js";
import {byId, element, redraw, setText} from "./dom.js";
import {addFiles, startJobs} from "./jobs.js";
import {renderJobs} from "./jobs_view.js";
import {isUpToDate, onUpdate, state, update} from "./state.js";
import {renderText, revealCursor} from "./text_view.js";
import {finishedTranslation, moveCursor, point, translateAgain, type} from "./typing.js";

function renderHeader() {
  redraw(byId("model"), state.models, () => state.models.map(({name, source, target}) => {
    const label = source && target ? `${name}: ${source.name} to ${target.name}` : name;
    return element("option", {value: name}, [label]);
  }));
  const error = isUpToDate() ? state.translation?.error : null;
  const problem = state.outage ?? state.keyProblem ?? state.modelsError ?? error?.message;
  byId("problem").hidden = !problem;
  setText(byId("error"), problem ?? "");
  byId("retry").hidden = !(error?.mayPass && problem === error.message);
  byId("key-form").hidden = !state.keyProblem;
  document.body.classList.toggle("dragging", state.isDragging);
}

onUpdate(() => {
  renderHeader();
  renderJobs();
  renderText();
});

// The header
byId("model").onchange = event => {
  state.model = state.models[event.target.selectedIndex];
  translateAgain();
};
byId("retry").onclick = translateAgain;
byId("key").onchange = () => byId("key-form").requestSubmit();
byId("key-form").onsubmit = event => {
  event.preventDefault();
  setKey(byId("key").value);
};

// The text and its translation
byId("source").oninput = event => type(event.target.value);
byId("copy").onclick = () => copy("translation", finishedTranslation());
document.addEventListener("copy", onCopy);
byId("result").onpointerleave = () => point(state.clicked ?? state.cursor);
byId("result").onkeydown = event => {
  const forward = byId("result").matches(":dir(rtl)") ? -1 : 1;
  const step = {ArrowRight: forward, ArrowLeft: -forward}[event.key];
  if (!step || event.shiftKey || event.altKey) return;
  event.preventDefault();
  moveCursor(step);
  revealCursor();
};

// The details
function closeDetails() {
  if (byId("details").contains(document.activeElement)) byId("result").focus({preventScroll: true});
  update({details: "closed"});
}
byId("close").onclick = closeDetails;
document.addEventListener("keydown", event => {
  if (event.key === "Escape" && !event.isComposing) closeDetails();
});
const phone = matchMedia("(max-width: 44rem)");
phone.onchange = () => update({isPhone: phone.matches});

// A first click can move another button under the pointer, so the second click of a double click presses none.
document.addEventListener("click", event => {
  if (event.detail > 1 && event.target.closest("button")) event.stopPropagation();
}, {capture: true});

// Files
function showFiles(files) {
  addFiles(files);
  byId("files").scrollTop = 0;
}
byId("open").onclick = () => byId("file").click();
byId("file").onchange = event => {
  showFiles(Array.from(event.target.files, file => ({file, isFolder: false})));
  event.target.value = "";  // or the same file could not be opened twice
};
byId("format").onchange = event => update({format: event.target.value});
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, event => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    update({isDragging: name === "dragover"});
    if (name !== "drop") return;
    const items = [...event.dataTransfer.items].filter(item => item.kind === "file");
    showFiles(items.map(item => ({file: item.getAsFile(), isFolder: item.webkitGetAsEntry()?.isDirectory})));
  });
}

// A browser may restore the fields after a reload.
update({text: byId("source").value, format: byId("format").value, isPhone: phone.matches});
await loadModels();
translateAgain();
startJobs();
