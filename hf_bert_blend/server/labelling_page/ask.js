// One text, with the likeliest labels on the number keys.
import { $, element } from "./common.js";
import { call, change, isBusy, plain, state, step } from "./project.js";

const KEYS = 9;
let question;
let offered = [];
let ticked = new Set();
let made = new Set();
let wanted; // a row that she has asked for

const loose = (name) => name.toLowerCase().replaceAll("_", " ").trim();

// A slip of the fingers keeps the first letter and nearly all the others.
function isClose(name, typed) {
  const shared = [...new Set(name)].filter((letter) => typed.includes(letter)).length;
  return name[0] === typed[0] && Math.abs(name.length - typed.length) < 2 && shared >= new Set(name + typed).size - 2;
}

function choices() {
  const typed = $("other").value.trim();
  const all = [...new Set([...ticked, ...question.choices])];
  if (!typed) return [...new Set([...question.choices.slice(0, KEYS), ...ticked])];
  const same = all.filter((name) => loose(name) === loose(typed)).sort((a, b) => (b === typed) - (a === typed));
  const holding = all.filter((name) => loose(typed).split(" ").every((word) => loose(name).includes(word)));
  const close = all.filter((name) => isClose(loose(name), loose(typed)));
  return [...new Set(same.length ? [...same, ...holding] : [...holding.slice(0, KEYS - 1), typed, ...close])].slice(0, KEYS);
}

function draw() {
  const isTyped = Boolean($("other").value.trim());
  offered = choices();
  $("choices").replaceChildren(...offered.map((name, at) => {
    const isNew = !question.choices.includes(name) && !made.has(name);
    const key = isTyped ? (at === 0 ? "Enter" : isNew ? "Shift+Enter" : "") : at < KEYS ? at + 1 : "";
    const button = plain(element("span", { dir: "auto" }, isNew ? `New label: ${name}` : name), () => choose(name));
    if (key) button.prepend(element("kbd", {}, key));
    button.classList.toggle("suggested", [question.suggestion].flat().includes(name));
    if (state.takes_several) button.ariaPressed = ticked.has(name);
    return button;
  }));
  $("save").hidden = !state.takes_several;
  $("save").textContent = ticked.size ? "Save" : "Save with no label";
  $("keys").textContent = `Number keys ${state.takes_several ? "tick labels, and Enter saves" : "answer"}. `
    + "Type to find a label or make one, after / if it starts with a digit. → skips, and Ctrl+Z undoes.";
}

export function askFor(row) {
  wanted = row;
  location.hash = "ask";
}

export async function show() {
  const row = wanted;
  wanted = undefined;
  [question] = await call("next", { random: $("only-random").checked, row });
  $("question").hidden = !question;
  $("all-done").hidden = Boolean(question);
  if (!question) return;
  ticked = new Set(state.takes_several && question.is_persons ? question.labels : []);
  made = new Set();
  $("why").textContent = `${question.where}. `
    + (question.is_persons ? `Your answer was ${question.labels.join(" and ") || "no label"}.` : `${question.reason}.`);
  $("text").textContent = question.text;
  $("text").scrollTop = 0;
  draw();
  if (!$("other").value) $("text").focus({ preventScroll: true }); // she may have typed ahead
}

function save(labels) {
  if (isBusy()) return;
  $("other").value = "";
  change("answer", { row: question.row, labels, new: [...made], again: question.is_persons });
}

function skip() {
  $("other").value = "";
  change("skip", { row: question.row });
}

function choose(name) {
  if (!question.choices.includes(name)) made.add(name);
  if (!state.takes_several) return save([name]);
  if (!ticked.delete(name)) ticked.add(name);
  $("other").value = "";
  draw();
  $("text").focus({ preventScroll: true });
}

export function key(event) {
  if (!question) return;
  const isInBox = event.target === $("other");
  const typed = $("other").value.trim();
  const isOnControl = event.target.matches("a, button, [type=checkbox]");
  const number = /^[1-9]$/.test(event.key) ? Number(event.key) : 0;
  let action;
  if (event.key === "Enter" && !isOnControl && typed) action = () => choose(event.shiftKey && offered.includes(typed) ? typed : offered[0]);
  else if (event.key === "Enter" && !isOnControl && state.takes_several) action = () => save([...ticked]);
  else if (event.key === "Escape") action = () => ($("other").value = "", draw(), $("text").focus());
  else if (event.key === "ArrowRight" && !typed) action = skip;
  else if (isInBox) return;
  else if (number && offered[number - 1] !== undefined) action = () => choose(offered[number - 1]);
  else if (event.key === "/") action = () => $("other").focus();
  else if (event.key.trim().length === 1 && !number) return $("other").focus();
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action();
}

$("other").oninput = draw;
$("save").onclick = () => save([...ticked]);
$("skip").onclick = skip;
$("only-random").onchange = () => step(show);
