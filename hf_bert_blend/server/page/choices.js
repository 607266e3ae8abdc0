// The lists that say how a file is read, and the preview of its rows.
import { $, counted, element } from "./common.js";

const READING = ["sheet", "encoding", "delimiter", "header"];
const TEXT_FILE = /\.(csv|tsv|txt|jsonl?)$/i;
const QUESTIONS = {
  sheet: "This file has several sheets. Choose the one to label.",
  text: "It is not clear where the texts are. Choose below.",
  encoding: "Choose an encoding below. The first rows then appear: check that they read as they should.",
  delimiter: "Try another separator below.",
  header: "Say below whether the first row names the columns.",
};
let suggested = []; // positions, in the order that the model joined them in training

const ticked = () => Array.from($("columns").querySelectorAll(":checked"), (box) => Number(box.value));

export const changesTheRows = (control) => READING.includes(control.id);
export const readingChoices = () => READING.map((id) => [id, $(id).value]).filter(([, value]) => value);

export function columnChoices(takesPairs) {
  const positions = ticked();
  const second = Number($("pair").value);
  if (!positions.length) throw new Error("Tick the column that holds the texts.");
  if (takesPairs && !second) throw new Error("Choose the column that holds the second text.");
  if (takesPairs && positions.includes(second)) throw new Error("The two texts must come from different columns.");
  const isSuggested = String(positions) === String([...suggested].sort((one, other) => one - other));
  const texts = (isSuggested ? suggested : positions).map((position) => ["text_position", position]);
  return takesPairs ? [...texts, ["pair_position", second]] : texts;
}

export function markChosen() {
  const chosen = [...ticked(), Number($("pair").value)];
  for (const cell of $("rows").querySelectorAll("th, td")) {
    cell.classList.toggle("chosen", chosen.includes(cell.position));
  }
}

export function forgetColumns() {
  $("found").hidden = true;
  $("question").textContent = "";
  $("cautions").replaceChildren();
}

export function forgetChoices(name) {
  forgetColumns();
  $("sheet").replaceChildren();
  for (const id of READING) $(id).value = "";
  $("sheet-choice").hidden = $("reading").hidden = true;
  $("reading").open = false;
  $("encoding").parentNode.hidden = !TEXT_FILE.test(name);
  $("delimiter").parentNode.hidden = !/\.(csv|tsv|txt)$/i.test(name);
  $("header").parentNode.hidden = /\.(jsonl?|parquet)$/i.test(name);
}

export function showCautions(cautions) {
  $("cautions").replaceChildren(...cautions.map((caution) => element("p", { className: "caution" }, caution)));
}

// From a preview or a refusal. The list of sheets is filled once, since it may have the focus later.
export function showQuestion({ needs, sheets = [], sheet, error }) {
  if (sheets.length > 1 && !$("sheet").length) {
    const prompt = element("option", { value: "", disabled: true }, "Choose a sheet");
    $("sheet").append(prompt, ...sheets.map((name) => new Option(name, name)));
    $("sheet").value = sheet ?? "";
    $("sheet-choice").hidden = false;
  }
  $("question").textContent = QUESTIONS[needs] ?? "";
  const isAboutReading = ["encoding", "delimiter", "header"].includes(needs);
  const hasLists = Boolean($("reading").querySelector("label:not([hidden])"));
  if (hasLists && (isAboutReading || !error)) $("reading").hidden = false;
  $("reading").open ||= isAboutReading;
}

export function showColumns({ columns, rows, text_position, pair_position, cautions }, takesPairs) {
  suggested = text_position;
  $("columns-title").textContent = takesPairs ? "Column of the first text" : "Column of the texts";
  $("columns").replaceChildren(...columns.map(({ position, name }) => {
    const box = element("input", { type: "checkbox", value: position, checked: suggested.includes(position) });
    return element("label", {}, box, name);
  }));
  const prompt = element("option", { value: "", disabled: true }, "Choose a column");
  $("pair").replaceChildren(prompt, ...columns.map(({ position, name }) => new Option(name, position)));
  $("pair").value = pair_position ?? "";

  const line = (tag, textOf) => element("tr", {}, ...columns.map((column) =>
    element(tag, { position: column.position }, element("div", { dir: "auto" }, textOf(column)))));
  const shown = (columns[0]?.cells ?? []).map((_, row) => line("td", ({ cells }) => cells[row]));
  $("rows").replaceChildren(line("th", ({ name }) => name), ...shown);
  $("rows-title").textContent = rows > shown.length ? `The first ${shown.length} of ${counted(rows, "row")}` : "All its rows";
  $("start").textContent = `Label ${counted(rows, "row")}`;
  showCautions(cautions);
  markChosen();
  $("found").hidden = false;
  const last = Array.from($("rows").querySelectorAll("th.chosen")).at(-1);
  const frame = $("rows").parentNode;
  frame.scrollLeft = last ? last.offsetLeft + last.offsetWidth - frame.clientWidth : 0;
}
