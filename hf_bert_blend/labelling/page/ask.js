// One text, with the likeliest labels on the number keys.
import { $, element } from "./common.js";
import { call, change, isBusy, plain, state, step } from "./project.js";

const KEYS = 9;
const NONE_OF_THESE = "none of these"; // training knows this label for texts that fit none
const DOUBLE_PRESS = 400; // milliseconds
let lastEnter = -Infinity;
let question;
let offered = [];
let ticked = new Set();
let made = new Set();
let wanted; // a row that she has asked for

const loose = (name) => name.toLowerCase().replaceAll("_", " ").trim();

// The fewest letters to add, drop, change or swap.
function distance(a, b) {
  const rows = [[...Array(b.length + 1).keys()]];
  for (let i = 1; i <= a.length; i++) {
    rows[i] = [i];
    for (let j = 1; j <= b.length; j++) {
      const isSwap = i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      rows[i][j] = Math.min(rows[i - 1][j] + 1, rows[i][j - 1] + 1, rows[i - 1][j - 1] + (a[i - 1] !== b[j - 1]), isSwap ? rows[i - 2][j - 2] + 1 : Infinity);
    }
  }
  return rows[a.length][b.length];
}

// A slip of the fingers keeps the first letter and the digits, and costs a letter in five.
const digits = (name) => name.replace(/\D/g, "");
const isClose = (name, typed) =>
  name[0] === typed[0] && digits(name) === digits(typed) && distance(name, typed) <= Math.min((typed.length + 1) / 5, 2);

function choices() {
  const typed = $("other").value.trim();
  const all = [...new Set([...ticked, ...question.choices])];
  const numbered = question.choices.filter((name) => state.takes_several || name !== NONE_OF_THESE); // that has its own key
  if (!typed) return [...new Set([...numbered.slice(0, KEYS), ...ticked])];
  const same = all.filter((name) => loose(name) === loose(typed)).sort((a, b) => (b === typed) - (a === typed));
  const holding = all.filter((name) => loose(typed).split(" ").every((word) => loose(name).includes(word)));
  const close = all.filter((name) => isClose(loose(name), loose(typed)));
  const found = [...new Set([...same, ...holding, ...close])];
  return same.length ? found.slice(0, KEYS) : [...found.slice(0, KEYS - 1), typed];
}

const isTyped = () => Boolean($("other").value.trim());
const suggested = () => [question.suggestion ?? []].flat();
// What Save would store: her ticks, and the first match of anything that she has typed.
const chosen = () => [...new Set([...ticked, ...(isTyped() ? [offered[0]] : [])])];
const canAccept = () => suggested().length > 0 && !chosen().length;

function draw() {
  offered = choices();
  $("choices").replaceChildren(...offered.map((name, at) => {
    const isNew = !question.choices.includes(name) && !made.has(name);
    const key = isTyped() ? (at === 0 ? "Enter" : isNew ? "Shift+Enter" : "") : at < KEYS ? at + 1 : "";
    const button = plain(element("span", { dir: "auto" }, isNew ? `New label: ${name}` : name), () => choose(name));
    if (key) button.prepend(element("kbd", {}, key));
    button.classList.toggle("suggested", suggested().includes(name));
    if (state.takes_several) button.ariaPressed = ticked.has(name);
    return button;
  }));
  $("accept").hidden = !suggested().length;
  $("accept").disabled = !canAccept();
  $("accept").replaceChildren(element("kbd", {}, "Enter"), ` Accept the suggestion: ${suggested().join(" and ")}`);
  $("save").hidden = $("none").hidden = !state.takes_several;
  $("no-fit").hidden = state.takes_several;
  $("save").disabled = !chosen().length;
  $("none").disabled = chosen().length > 0;
  $("save").textContent = chosen().length ? `Save ${chosen().join(" and ")}` : "Save";
  $("keys").textContent = `Number keys ${state.takes_several ? "tick labels, and Enter saves" : "answer, and 0 means that no label fits"}. `
    + "Type to find a label or make one, after / if it starts with a digit. → skips, and Ctrl+Z undoes.";
}

// The first suggestion comes once the model has read the text. The labels keep their keys, as she may be pressing one.
export async function tick() {
  if (!question || question.suggestion !== null || !state.labels.length || state.failure) return;
  const asked = question;
  const [now] = await call("next", { random: false, row: asked.row });
  if (asked !== question || now.suggestion === null) return;
  question.suggestion = now.suggestion;
  draw();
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
  ticked = new Set(state.takes_several ? question.persons_labels : []);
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
  const added = labels.filter((name) => !question.choices.includes(name));
  change("answer", { row: question.row, labels, new: added, again: question.is_persons });
}

function skip() {
  if (isBusy()) return;
  $("other").value = "";
  change("skip", { row: question.row });
}

function choose(name) {
  if (isBusy()) return;
  if (!question.choices.includes(name)) made.add(name);
  if (!state.takes_several) return save([name]);
  if (!ticked.delete(name)) ticked.add(name);
  $("other").value = "";
  draw();
  $("text").focus({ preventScroll: true });
}

const chooseNone = () => save([question.choices.find((name) => name.toLowerCase() === NONE_OF_THESE) ?? NONE_OF_THESE]);

export function key(event) {
  if (!question) return;
  const isInBox = event.target === $("other");
  const typed = $("other").value.trim();
  const isOnControl = event.target.matches("a, button, [type=checkbox]");
  const number = /^[1-9]$/.test(event.key) ? Number(event.key) : 0;
  const isSecondEnter = event.timeStamp - lastEnter < DOUBLE_PRESS; // it would accept a text that she has not read
  lastEnter = event.key === "Enter" ? event.timeStamp : -Infinity;
  let action;
  if (event.key === "Enter" && !isOnControl && typed) action = () => choose(event.shiftKey && offered.includes(typed) ? typed : offered[0]);
  else if (event.key === "Enter" && !isOnControl && ticked.size) action = () => save([...ticked]);
  else if (event.key === "Enter" && !isOnControl) action = () => canAccept() && !isSecondEnter && save(suggested());
  else if (event.key === "Escape") action = () => ($("other").value = "", draw(), $("text").focus());
  else if (event.key === "ArrowRight" && !typed) action = skip;
  else if (isInBox) return;
  else if (number && offered[number - 1] !== undefined) action = () => choose(offered[number - 1]);
  else if (event.key === "0" && !state.takes_several) action = chooseNone;
  else if (event.key === "/") action = () => $("other").focus();
  else if (event.key.trim().length === 1 && !number) return $("other").focus();
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action();
}

$("other").oninput = draw;
$("save").onclick = () => save(chosen());
$("none").onclick = () => save([]);
$("no-fit").onclick = chooseNone;
$("accept").onclick = () => save(suggested());
$("skip").onclick = skip;
$("only-random").onchange = () => step(show);
