// Each source's picture and state. Users' names only ever enter the page as text.
import "./activity.js";
import { edit } from "./editor.js";
import { announce, get, one, pause, watch } from "./shared.js";

const cards = one("main"), form = one("#token");
// The last status that came, or null.
let latest = null;

function startCard(card, number, { run, sources }) {
  const hideNotice = () => (one("figure span", card).hidden = true);
  watch(one("img", card), `picture/${number}.jpg?run=${run}`, () => card.isConnected, hideNotice);
  one(".edit", card).addEventListener("click", () => edit(number, sources[number].name, run));
  // A site that shows this page in a frame could trick its visitors into clicks.
  one(".edit", card).hidden = one(".mistake", card).hidden = window.top !== window;
  one(".mistake", card).addEventListener("click", () => saveMistake(card, number, run));
}

async function saveMistake(card, number, run) {
  const note = one(".saved", card), frame = one("img", card).dataset.frame ?? "";
  const tell = (text, failed) => {
    note.textContent = text;
    note.dataset.failed = failed;
  };
  tell("Saving…", false);
  try {
    const reply = await get(`mistakes/${number}?run=${run}&frame=${frame}`, { method: "POST" });
    if (!reply.ok) return tell(`Not saved. ${await reply.text()}`, true);
    const { image, folder } = await reply.json();
    tell(`Saved for labelling as ${image}, in ${folder}.`, false);
  } catch {
    tell("yolo-edge did not answer, so the frame may not be saved.", true);
  }
}

function stateOf(source, status) {
  if (source.state === "failed") return "failed";
  if (status.ending) return status.ending === "finished" ? "finished" : "stopped";
  return status.stalled && source.state === "running" ? "stalled" : source.state;
}

// Figures of the moment are shown only while they are true.
function showSource(card, source, state) {
  const running = state === "running";
  card.dataset.state = one(".state", card).textContent = state;
  one("h2", card).textContent = source.name;
  one("img", card).alt = `${running ? "Live" : "Last"} picture of ${source.name}`;
  one(".figures", card).textContent = [
    running && `${source.fps.toFixed(1)} FPS`,
    running && `${Math.round(source.latency * 1000)} ms latency`,
    source.size?.join(" × "),
    `${source.frames} frames`,
    source.reused && `${source.reused} reused`,
    `${source.dropped} dropped`,
    `${source.reconnects} reconnects`,
  ].filter(Boolean).map((figure) => figure.replaceAll(" ", "\u00a0")).join(" · ");
  const objects = running ? source.objects : [];
  one(".objects", card).textContent = objects.map(([name, count]) => `${count} ${name}`).join(", ");
  one(".problem", card).textContent = state === "unknown" ? "" : source.problem ?? driftOf(source);
}

function driftOf({ drift }) {
  const changes = new Intl.ListFormat("en-GB").format(drift.map(({ change }) => change));
  return changes && `The picture is ${changes} than those that INT8 was calibrated on.`;
}

function outputLine(output) {
  const line = document.createElement("li");
  line.textContent = `${output.name}: ${output.written} written, ${output.lost} lost. ${output.problem ?? ""}`;
  line.classList.toggle("problem", Boolean(output.problem));
  return line;
}

function showHealth(text, level) {
  one("#health").textContent = text;
  one("#health").dataset.health = level;
}

function showStatus(status) {
  // After a restart, a number may mean another camera, so no card or picture is kept.
  if (status.run !== latest?.run) {
    const template = one("#card").content.firstElementChild;
    cards.replaceChildren(...status.sources.map(() => template.cloneNode(true)));
    [...cards.children].forEach((card, number) => startCard(card, number, status));
  }
  latest = status;
  status.sources.forEach((source, number) => showSource(cards.children[number], source, stateOf(source, status)));
  one("#outputs").replaceChildren(...status.outputs.map(outputLine));
  one("#backend").textContent = `${status.backend} ${status.precision}`;
  if (status.ending === "failed") showHealth("ended with an error", "down");
  else if (status.ending) showHealth(status.ending, "ended");
  else if (status.stalled) showHealth("inference is not answering", "down");
  else if (status.sources.every((source) => source.state === "finished")) showHealth("finishing", "ended");
  else showHealth(status.health, status.health);
  announce("status", status);
}

function showSilence() {
  if (latest?.ending) return;
  showHealth("no answer from yolo-edge", "down");
  latest?.sources.forEach((source, number) => showSource(cards.children[number], source, "unknown"));
  one("#outputs").replaceChildren();
  announce("silence");
}

function askForToken() {
  latest = null;
  for (const part of [cards, one("#outputs"), one("#backend")]) part.replaceChildren();
  one(".problem", form).textContent = sessionStorage.token ? "That token is wrong." : "";
  showHealth("needs a token", "");
  announce("locked");
}

// The server paces a running page: it answers after a second, or at once when the run ends.
async function refresh(wait) {
  try {
    const reply = await get(wait ? "status?wait" : "status");
    form.hidden = reply.status !== 401;
    if (reply.status === 401) askForToken();
    else showStatus(await reply.json());
    return reply.ok && !latest.ending;
  } catch {
    showSilence();
    return false;
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.token = one("input", form).value.trim();
  refresh(false);
});
(async () => {
  for (let running = false; ; ) {
    running = await refresh(running);
    if (!running) await pause(1000);
  }
})();
