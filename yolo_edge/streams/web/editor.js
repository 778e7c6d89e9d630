// The dialog in which a source's lines, zones and masks are edited. Each change is sent at once.
import { get, on, one, watch } from "./shared.js";
import { Sketch } from "./sketch.js";

const dialog = one("#editor"), part = (name) => one(`#edit-${name}`);
const sketch = new Sketch(one("svg", dialog), { onChange: save, onChoice: showControls });
const HINTS = {
  none: "Add a shape, or pick one to change it. Every change holds at once.",
  newLine: "Drag across the picture, or tap the line's two ends.",
  newArea: "Drag a rectangle, or tap each corner and then the first one again.",
  line: "Drag the line or its ends. A crossing along the arrow counts as “in”.",
  zone: "Drag the zone or its corners. Drag a small dot to add a corner.",
  mask: "Objects that stand in a mask are ignored. Drag a small dot to add a corner.",
};
// While the dialog is open: the source's number, the run, the server's last reply (`saved`),
// the earlier shapes for Undo, and whether a change is on its way or waits to be sent.
let session = null;

export async function edit(number, name, run) {
  const mine = (session = { number, run, saved: null, earlier: [], sending: false, waiting: false });
  part("title").textContent = name;
  const image = one("img", dialog);
  image.hidden = true;
  sketch.show([]);
  sketch.choose(-1);
  say("");
  dialog.showModal();
  watch(image, `picture/${number}.jpg?plain&run=${run}`, () => session === mine, () => {
    one("figure", dialog).style.setProperty("--shape", image.naturalWidth / image.naturalHeight);
  });
  try {
    mine.saved = await ask(mine);
  } catch (error) {
    say(error.message, true);
  }
  showSaved(mine);
}

async function ask({ number }, options) {
  const reply = await get(`shapes/${number}`, options).catch(() => {
    throw new Error("There is no answer from yolo-edge.");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

function showSaved(mine) {
  if (session !== mine) return;
  sketch.show(mine.saved?.shapes ?? []);
  showControls();
}

// One request at a time, since each needs the revision that the one before it gave.
async function save({ undoable = true } = {}) {
  const mine = session;
  mine.waiting = { shapes: structuredClone(sketch.shapes), undoable };
  sketch.draw();
  showControls();
  if (mine.sending) return;
  mine.sending = true;
  say("Saving…");
  try {
    while (mine.waiting) await sendWaiting(mine);
    say("Saved.");
    if (!sketch.isBusy) showSaved(mine);
  } catch (error) {
    const known = mine.saved;
    mine.saved = await ask(mine).catch(() => known);
    // Undo must not take back someone else's changes.
    if (mine.saved.revision !== known.revision) mine.earlier = [];
    mine.waiting = null;
    showSaved(mine);
    say(`Not saved. ${error.message}`, true);
  }
  mine.sending = false;
  // Done may have been pressed while the change was on its way.
  if (mine.closing && !part("message").classList.contains("problem")) dialog.close();
  mine.closing = false;
}

async function sendWaiting(mine) {
  const { shapes, undoable } = mine.waiting, before = mine.saved;
  mine.waiting = null;
  const body = JSON.stringify({ revision: before.revision, shapes });
  mine.saved = await ask(mine, { method: "PUT", headers: { "Content-Type": "application/json" }, body });
  if (undoable && mine.saved.revision !== before.revision) mine.earlier.push(before.shapes);
}

function say(message, isProblem = false) {
  part("message").textContent = message;
  part("message").classList.toggle("problem", isProblem);
}

function button(onClick) {
  const made = document.createElement("button");
  made.addEventListener("click", onClick);
  return made;
}

// Buttons are reused, so that a reply from the server cannot swallow a click.
function showButtons(list, labels, onClick) {
  labels.forEach((words, index) => {
    const kept = list.children[index] ?? list.appendChild(button(() => onClick(index)));
    if (kept.textContent !== words) kept.textContent = words;
  });
  for (const spare of [...list.children].slice(labels.length)) spare.remove();
  return [...list.children];
}

function showControls() {
  if (!session) return;
  const { saved, earlier } = session, { shape, shapes, draft } = sketch;
  for (const adder of dialog.querySelectorAll("[data-adds]")) {
    adder.disabled = !saved;
    adder.ariaPressed = draft?.kind === adder.dataset.adds;
  }
  part("undo").disabled = !earlier.length;
  part("reset").hidden = !saved?.edited;
  part("notes").textContent = saved?.notes.join(" ") ?? "";
  part("finish").hidden = !sketch.canFinish;
  part("hint").textContent = HINTS[draft ? (draft.kind === "line" ? "newLine" : "newArea") : shape?.kind ?? "none"];
  let masks = 0;
  const labels = shapes.map((each) => each.name ?? `mask ${++masks}`);
  showButtons(part("shapes"), labels, (index) => sketch.choose(index)).forEach((choice, index) => {
    choice.className = shapes[index].kind;
    choice.ariaPressed = index === sketch.chosen;
  });
  part("settings").hidden = !shape;
  if (shape) showSettings(shape, saved);
}

function showSettings(shape, { classes: allClasses, kept_classes: keptClasses }) {
  for (const row of dialog.querySelectorAll("[data-for]")) row.hidden = !row.dataset.for.includes(shape.kind);
  for (const name of ["name", "anchor", "dwell"]) {
    if (document.activeElement !== part(name)) part(name).value = shape[name] ?? "";
  }
  part("corner").disabled = sketch.corner < 0 || shape.points.length <= 3;
  const classes = (shape.classes ?? []).map((each) => (typeof each === "number" ? allClasses[each] : each));
  showButtons(part("classes"), classes.map((name) => `${name} ×`), (index) => change((each) => each.classes.splice(index, 1)));
  const others = keptClasses.filter((name) => !classes.includes(name));
  // New options would close the list while someone is choosing from it.
  if (part("class").dataset.offers === JSON.stringify(others)) return;
  part("class").dataset.offers = JSON.stringify(others);
  const first = new Option(classes.length ? "Add a class" : "All classes", "");
  part("class").replaceChildren(first, ...others.map((name) => new Option(name, name)));
}

function commitTyping() {
  if (document.activeElement.matches("input")) document.activeElement.blur();
}

function change(alter) {
  if (!sketch.shape) return;
  alter(sketch.shape);
  save();
}

function replaceAll(shapes, options) {
  sketch.show(shapes);
  sketch.choose(-1);
  save(options);
}

function unusedName(kind) {
  let number = 1;
  while (sketch.shapes.some(({ name }) => name === `${kind} ${number}`)) number++;
  return `${kind} ${number}`;
}

function startDrawing(kind) {
  const name = kind === "mask" ? undefined : unusedName(kind);
  sketch.choose(-1, sketch.draft?.kind === kind ? null : { kind, name, points: [] });
}

function close() {
  commitTyping();
  sketch.finish();
  if (session.sending) session.closing = true;
  else dialog.close();
}

const clicks = {
  done: close,
  finish: () => sketch.finish(),
  undo: () => replaceAll(session.earlier.pop(), { undoable: false }),
  reset: () => replaceAll(session.saved.configured),
  flip: () => change((shape) => shape.points.reverse()),
  delete: () => replaceAll(sketch.shapes.filter((shape) => shape !== sketch.shape)),
  corner: () => change((shape) => {
    shape.points.splice(sketch.corner, 1);
    sketch.corner = -1;
  }),
};
const inputs = {
  name: (shape, value) => (shape.name = value),
  anchor: (shape, value) => (shape.anchor = value),
  dwell: (shape, value) => (shape.dwell = value === "" ? undefined : Number(value)),
  class: (shape, value) => (shape.classes = [...(shape.classes ?? []), value]),
};
for (const [name, action] of Object.entries(clicks)) part(name).addEventListener("click", action);
for (const [name, set] of Object.entries(inputs)) {
  part(name).addEventListener("change", ({ target }) => change((shape) => set(shape, target.value)));
}
for (const adder of dialog.querySelectorAll("[data-adds]")) {
  adder.addEventListener("click", () => startDrawing(adder.dataset.adds));
}

document.addEventListener("keydown", (event) => {
  if (!session) return;
  if (event.target.matches("input")) {
    if (event.key === "Enter") event.target.blur();
  } else if (event.key === "Delete" && sketch.shape) {
    clicks.delete();
  } else if (sketch.draft && ["Enter", "Escape"].includes(event.key)) {
    event.preventDefault();
    if (event.key === "Enter") sketch.finish();
    else sketch.choose(-1);
  }
});
// What is being typed belongs to the shape that was chosen until now.
dialog.addEventListener("pointerdown", ({ target }) => target.matches("input") || commitTyping(), { capture: true });
dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  close();
});
dialog.addEventListener("close", () => {
  if (!dialog.open) session = null;
});
// After a restart, the number may mean another camera.
on("status", ({ run }) => session && session.run !== run && dialog.close());
on("locked", () => dialog.close());
