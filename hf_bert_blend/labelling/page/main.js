import { $ } from "./common.js";
import { STOPPED, call, change, isBusy, refresh, state, step } from "./project.js";
import * as ask from "./ask.js";
import * as finish from "./finish.js";
import * as groups from "./groups.js";
import * as labels from "./labels.js";
import * as panel from "./panel.js";
import * as score from "./score.js";
import * as search from "./search.js";

const VIEWS = { groups, ask, search, labels, score, finish };
const TICK = 1000;
const GROWTH = 0.1; // in the answers, after which the curve is measured again
let name;
let scored;
let counted;
let plotted; // the answers when the score's curve was last measured

async function open() {
  while (isBusy()) await new Promise((resolve) => setTimeout(resolve, 20));
  name = Object.hasOwn(VIEWS, location.hash.slice(1)) ? location.hash.slice(1) : "ask";
  for (const section of document.querySelectorAll("[data-view]")) section.hidden = section.dataset.view !== name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  document.querySelector("[data-view]:not([hidden])").focus({ preventScroll: true });
  refresh.view = VIEWS[name].show;
  await step(refresh.view);
}

async function measure() {
  await score.show();
  if (!panel.latest.status.interval) plotted = undefined;
  else if (!(Math.abs(state.answers - plotted) < GROWTH * plotted)) {
    plotted = state.answers;
    panel.latest.curve = await call("score_curve");
  }
  panel.show();
}

// The score takes several refits, so it waits for a pause in the answers.
async function tick() {
  const moment = () => JSON.stringify([state.last_change, Math.min(state.read, state.pool) >> 9, state.read === state.texts]);
  const before = moment();
  await new Promise((resolve) => setTimeout(resolve, TICK));
  if (!document.hidden && !isBusy()) {
    try {
      await call("state");
      if ($("problem").textContent === STOPPED) $("problem").textContent = "";
      await VIEWS[name].tick?.();
      if (counted !== moment()) {
        counted = moment();
        panel.latest.predicted = await call("predicted");
        panel.show();
      }
      if (before === moment() && scored !== before) {
        await measure();
        scored = before;
      }
    } catch (error) {
      if (error.message === STOPPED) {
        $("problem").textContent = STOPPED;
        $("training").hidden = $("stop").hidden = true;
      }
    }
  }
  tick();
}

const undo = () => state.last_change && change("undo", { change: state.last_change[0] });
$("undo").onclick = undo;
$("redo").onclick = () => change("redo");
// By the second click of a double click, the button may stand for another text or another step.
document.addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button, #several")) return;
  event.preventDefault();
  event.stopPropagation();
}, true);
document.addEventListener("keydown", (event) => {
  if (event.isComposing || event.keyCode === 229) return;
  const isTyping = event.target.matches("input:not([type]), textarea");
  if ((event.ctrlKey || event.metaKey) && !event.shiftKey && event.key === "z" && !isTyping) {
    event.preventDefault();
    if (!event.repeat) undo();
  } else if (!event.ctrlKey && !event.metaKey && !event.altKey) {
    VIEWS[name].key?.(event);
  }
});
window.addEventListener("hashchange", open);
refresh.panel = panel.show;
await open();
tick();
