import { $, count, element } from "./common.js";
import { call, change, fetched, state, step } from "./project.js";

let wasRunning = false; // an earlier visit's error is no news

async function download(file) {
  const response = await fetched(`export?file=${file}`);
  const name = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function tick() {
  const { is_running, is_scoring, stage, note, error, model, command } = await call("training");
  const isRead = state.read === state.texts || Boolean(state.failure);
  $("export-note").hidden = isRead;
  $("export-note").textContent = `The file is ready when the model has read every text. It is at ${count(state.read)} of ${count(state.texts)}.`;
  $("downloads").hidden = !isRead;
  $("train").hidden = $("train-quick").hidden = is_running;
  $("stop").hidden = $("training").hidden = !is_running;
  const scoring = is_scoring ? "The model is trained, and is now being scored. " : "";
  $("stage").textContent = scoring + (stage ? `${stage.title}: ${count(stage.done)} of ${count(stage.total)} ${stage.unit}.` : note ?? "");
  if (stage?.total) $("stage-bar").value = stage.done / stage.total;
  else $("stage-bar").removeAttribute("value");
  $("training-error").textContent = wasRunning && error || "";
  wasRunning ||= is_running;
  $("trained").hidden = !model || is_running;
  for (const [id, text] of [["model", model], ["serve", command]]) {
    if ($(id).textContent !== text) $(id).textContent = text ?? ""; // she may be selecting it
  }
}

export async function show() {
  await tick();
  const named = (name, file) => state.files.length > 1 ? `${file + 1}. ${name}` : name;
  $("downloads").replaceChildren(...state.files.map((name, file) =>
    element("button", { onclick: () => step(() => download(file)) }, `Download ${named(name, file)} with its labels`)));
}

$("train").onclick = () => change("train", { quick: false });
$("train-quick").onclick = () => change("train", { quick: true });
$("stop").onclick = () => change("stop_training");
