// Calls to the server, and the part of the page that every view shares.
import { $, FAILURE, element } from "./common.js";

export const state = { labels: [], files: [], recent: [], texts: 0, read: 0, pool: 0 };
export const STOPPED = "The labelling program has stopped, and so has any training. What you did before this is saved. "
  + "Start it again, and open the address that it prints.";
let sent = 0;
let drawn = 0;

export const whole = (share) => `${Math.round(100 * share)}%`;
export const plain = (text, onclick, properties) =>
  element("button", { type: "button", className: "plain", onclick, ...properties }, text);
export const link = (text, onclick, properties) => plain(text, onclick, { className: "link", ...properties });
export const refresh = { view: async () => {}, panel: () => {} };

function draw() {
  document.title = `${state.project}: labelling`;
  $("project").textContent = state.project;
  $("failure").textContent = state.failure ? `The texts cannot be read, so there are no groups, suggestions or score: ${state.failure} `
    + `You can still answer, and download your answers. To use another encoder, stop the program and run: ${state.command} --encoder NAME` : "";
  $("last").textContent = $("last").title = state.undone ? `Undid: ${state.undone}` : state.last_change?.[1] ?? "";
  $("undo").hidden = !state.last_change;
  $("undo").title = `Take back: ${state.last_change?.[1]}`;
  $("redo").hidden = !state.undone;
  const names = state.labels.map(([name]) => name);
  // Replacing the options would close the list under her hands.
  if (JSON.stringify(names) !== JSON.stringify([...$("label-names").options].map((option) => option.value))) {
    $("label-names").replaceChildren(...names.map((value) => element("option", { value })));
  }
  refresh.panel();
}

export async function fetched(path, options) {
  const response = await fetch(new URL(path, location.origin + location.pathname), options).catch(() => {
    throw new Error(STOPPED);
  });
  if (response.ok) return response;
  if (response.status === 403) throw new Error(STOPPED); // it has been started again, with another token
  const said = await response.json().catch(() => ({}));
  throw Object.assign(new Error(said.error ?? FAILURE), { isOutdated: response.status === 409 });
}

export async function call(name, given = {}) {
  const number = ++sent;
  const answer = await (await fetched(`api/${name}`, { method: "POST", body: JSON.stringify(given) })).json();
  if (number > drawn) {
    drawn = number;
    Object.assign(state, answer.state);
    draw();
  }
  return answer.result;
}

let busy = false;
export const isBusy = () => busy;

// One step at a time, so that a key pressed twice cannot answer a text that she has not seen.
export async function step(work) {
  if (busy) return;
  busy = true;
  document.body.dataset.busy = "true";
  $("problem").textContent = "";
  try {
    await work();
  } catch (error) {
    $("problem").textContent = error.message;
    if (error.isOutdated) await refresh.view().catch(() => {});
  } finally {
    busy = false;
    document.body.dataset.busy = "false";
  }
}

export function goTo(view) {
  if (location.hash === `#${view}`) window.dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = view;
  window.scrollTo(0, 0);
}

export const change = (name, given) => step(async () => {
  await call(name, given);
  await refresh.view();
});

export function form(onsubmit, ...children) {
  const made = element("form", { className: "line" }, ...children);
  made.onsubmit = (event) => {
    event.preventDefault();
    onsubmit();
  };
  return made;
}

export function labelBox(ariaLabel, value = "") {
  const box = element("input", { ariaLabel, placeholder: ariaLabel, value, required: true, maxLength: 200, autocomplete: "off" });
  box.setAttribute("list", "label-names");
  return box;
}

// The keyboard's place is kept: the same card's box, or the next one's.
export function replaceCards(list, cards, onward = 0) {
  const at = [...list.children].findIndex((card) => card.contains(document.activeElement));
  list.replaceChildren(...cards);
  if (at >= 0) (cards[Math.min(at + onward, cards.length - 1)]?.querySelector("summary, input:not([type]), button") ?? list.closest("section")).focus();
}
