// One text, with its suggestion on Enter and the labels on the number keys.
import { $, counted, element } from "./common.js";
import { NONE_OF_THESE, chip, chips, keys } from "./badges.js";
import { call, change, goTo, isBusy, plain, state, step } from "./project.js";

const SHOWN = 9;
const DOUBLE_PRESS = 400; // milliseconds
const KEY_PATIENCE = 1500; // after which a forgotten digit must not become the start of the next number
let forgetting;
let lastEnter = -Infinity;
let question;
let offered = [];
let ticked = new Set();
let made = new Set();
let pressed = ""; // the digits so far of a key that has several
let keyOf = new Map(); // as they were when the text was shown, whatever another tab has done since
let showsAll = false;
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
  const labels = [...keyOf.keys()];
  if (pressed) return [...keyOf].filter(([, key]) => key.startsWith(pressed)).map(([name]) => name);
  // Where all are shown, each keeps its place too.
  const shown = showsAll || labels.length <= SHOWN ? labels : question.choices.filter((name) => labels.includes(name)).slice(0, SHOWN);
  if (!typed) return [...new Set([...shown, ...ticked])];
  const same = all.filter((name) => loose(name) === loose(typed)).sort((a, b) => (b === typed) - (a === typed));
  const holding = all.filter((name) => loose(typed).split(" ").every((word) => loose(name).includes(word)));
  const close = all.filter((name) => isClose(loose(name), loose(typed)));
  const found = [...new Set([...same, ...holding, ...close])];
  return same.length ? found.slice(0, SHOWN) : [...found.slice(0, SHOWN - 1), typed];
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
    const key = isTyped() ? (at === 0 ? "Enter" : isNew ? "Shift+Enter" : "") : keyOf.get(name);
    const button = plain(isNew ? element("span", { dir: "auto" }, `New label: ${name}`) : chip(name), () => choose(name));
    if (key) button.prepend(element("kbd", {}, key));
    button.classList.toggle("suggested", suggested().includes(name));
    if (state.takes_several) button.ariaPressed = ticked.has(name);
    return button;
  }));
  $("accept").hidden = !suggested().length;
  $("accept").disabled = !canAccept();
  $("accept").replaceChildren("Suggested: ", element("strong", {}, ...chips(suggested())), element("kbd", {}, "Enter"));
  $("no-suggestion").hidden = suggested().length > 0;
  $("no-suggestion").textContent = question.suggestion ? "The model suggests that no label applies."
    : state.failure ? "" : keyOf.size ? "A suggestion comes once the model has read this text." : "Suggestions will appear here.";
  const hidden = keyOf.size - offered.filter((name) => keyOf.has(name)).length;
  $("hidden-labels").hidden = !pressed && (keyOf.size <= SHOWN || isTyped());
  $("hidden-count").textContent = pressed ? (offered.length ? `You have pressed ${pressed}. Press the next digit.` : `No label has the number ${pressed}.`)
    : hidden ? `These are the likeliest labels, and ${counted(hidden, "other")} ${hidden === 1 ? "is" : "are"} hidden.` : "";
  $("all-labels").hidden = Boolean(pressed);
  $("all-labels").textContent = showsAll ? "Show only the likeliest" : `Show all ${keyOf.size}`;
  $("save").hidden = $("none").hidden = !state.takes_several;
  $("no-fit").hidden = state.takes_several;
  $("save").disabled = !chosen().length;
  $("none").disabled = chosen().length > 0;
  $("save").textContent = chosen().length ? `Save ${chosen().join(" and ")}` : "Save";
  $("keys").textContent = `Press a label's number to ${state.takes_several ? "tick it, and Enter to save" : "give it"}. `
    + "Type letters to find a label or make one. For a name that starts with a digit, press / first. Ctrl+Z undoes.";
}

// The first suggestion comes once the model has read the text. The buttons stay where they are, as she may be about to click one.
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
  goTo("ask");
}

// It never holds up an answer, since a large file takes a while to read.
async function showCells() {
  const asked = question;
  $("cells").replaceChildren();
  if (!asked || !$("row").open) return;
  const cells = await call("cells", { row: asked.row }).catch((error) => [["", error.message]]);
  if (asked !== question) return;
  $("cells").replaceChildren(...(cells.length ? cells : [["", "This row has no other cells."]])
    .flatMap(([name, value]) => [element("dt", { dir: "auto" }, name), element("dd", { dir: "auto" }, value)]));
}

export async function show() {
  const row = wanted;
  wanted = undefined;
  [question] = await call("next", { random: $("only-random").checked, row });
  $("question").hidden = !question;
  $("all-done").hidden = Boolean(question);
  $("start").hidden = !question || Boolean(state.answers);
  $("first-step").textContent = state.labels.length ? "Read the text below, and click its label."
    : "Read the text below, type a label for it in the box, such as “late delivery”, and press Enter.";
  if (!question) return;
  pressed = "";
  const earlier = keyOf;
  keyOf = keys();
  $("renumbered").hidden = ![...keyOf].some(([name, key]) => earlier.has(name) && earlier.get(name) !== key);
  ticked = new Set(state.takes_several ? question.persons_labels : []);
  made = new Set();
  $("why").textContent = `${question.where}. `
    + (question.is_persons ? `Your answer was ${question.labels.join(" and ") || "no label"}.` : `${question.reason}.`);
  $("text").textContent = question.text;
  $("text").scrollTop = 0;
  showCells();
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
  pressed = "";
  if (!question.choices.includes(name)) made.add(name);
  if (!state.takes_several) return save([name]);
  if (!ticked.delete(name)) ticked.add(name);
  $("other").value = "";
  draw();
  $("text").focus({ preventScroll: true });
}

const chooseNone = () => save([question.choices.find((name) => name.toLowerCase() === NONE_OF_THESE) ?? NONE_OF_THESE]);

function press(digit) {
  pressed += digit;
  const label = [...keyOf].find(([, key]) => key === pressed)?.[0];
  if (label !== undefined) return choose(label);
  draw();
  clearTimeout(forgetting);
  forgetting = setTimeout(() => pressed && ((pressed = ""), draw()), KEY_PATIENCE);
}

export function key(event) {
  if (!question) return;
  const isInBox = event.target === $("other");
  const typed = $("other").value.trim();
  const isOnControl = event.target.matches("a, button, summary, [type=checkbox]");
  const isDigit = /^[0-9]$/.test(event.key);
  const isSecondEnter = event.timeStamp - lastEnter < DOUBLE_PRESS; // it would accept a text that she has not read
  lastEnter = event.key === "Enter" ? event.timeStamp : -Infinity;
  let action;
  if (pressed && !isDigit) action = () => ((pressed = ""), draw());
  else if (event.key === "Enter" && !isOnControl && typed) action = () => choose(event.shiftKey && offered.includes(typed) ? typed : offered[0]);
  else if (event.key === "Enter" && !isOnControl && ticked.size) action = () => save([...ticked]);
  else if (event.key === "Enter" && !isOnControl) action = () => canAccept() && !isSecondEnter && save(suggested());
  else if (event.key === "Escape") action = () => ($("other").value = "", draw(), $("text").focus());
  else if (event.key === "ArrowRight" && !typed) action = skip;
  else if (isInBox) return;
  else if (event.key === "0" && !pressed) action = () => state.takes_several || chooseNone();
  else if (isDigit) action = () => typed || isBusy() || press(event.key);
  else if (event.key === "/") action = () => $("other").focus();
  else if (event.key.trim().length === 1) return $("other").focus();
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action();
}

$("other").oninput = () => ((pressed = ""), draw());
$("all-labels").onclick = () => ((showsAll = !showsAll), draw(), $("text").focus({ preventScroll: true }));
$("row").ontoggle = () => (showCells(), $("text").focus({ preventScroll: true }));
$("save").onclick = () => save(chosen());
$("none").onclick = () => save([]);
$("no-fit").onclick = chooseNone;
$("accept").onclick = () => save(suggested());
$("skip").onclick = skip;
$("only-random").onchange = () => step(show);
