import { $, count, counted, element } from "./common.js";
import { askFor } from "./ask.js";
import { chips } from "./badges.js";
import { call, change, goTo, plain, state, step } from "./project.js";

let asked;
let ticks = new Map(); // by row. They outlast a redrawing, and a match that turns up later has none

function match({ row, text, labels, is_persons }) {
  const has = labels.length ? [...chips(labels), is_persons ? " (your answer)" : " (accepted unread)"] : [];
  return element("div", {},
    element("label", { className: "tick" },
      element("input", { type: "checkbox", value: row, checked: !is_persons && (ticks.get(row) ?? !ticks.size), disabled: is_persons }),
      element("span", { dir: "auto" }, text, " ", element("span", { className: "soft" }, ...has))),
    plain(is_persons ? "Change" : "Answer", () => askFor(row)));
}

// The texts of a group, or those that have a label in one of three ways.
export function showList(wanted) {
  asked = wanted;
  ticks = new Map();
  $("query").value = "";
  $("bulk-label").value = wanted.kind === "predicted" ? wanted.label : "";
  goTo("search");
}

function described(total, shown) {
  const { by_meaning, group, label, kind } = asked;
  const texts = counted(total, "text");
  if (by_meaning) {
    const among = state.read < state.texts ? `, of the ${count(state.read)} read so far` : "";
    return `The ${texts} nearest in meaning${among}. Untick those that do not fit.`;
  }
  const sample = state.pool < state.texts ? ` Groups are made from ${count(state.pool)} of your texts, so the file has more like them.` : "";
  const found = group !== undefined ? `This group has ${texts}.${sample}` : {
    answered: `You gave “${label}” to ${texts}.`,
    unread: `“${label}” was accepted unread for ${texts}.`,
    predicted: `The model would give “${label}” to ${texts} that ${total === 1 ? "has" : "have"} no label yet.`,
  }[kind] ?? `${texts} found.`;
  return found + (total > shown ? ` Here are ${shown}, at random.` : "");
}

export async function show() {
  if (asked?.label && !state.labels.some(([name]) => name === asked.label)) asked = undefined;
  $("found-note").hidden = $("matches").hidden = $("bulk").hidden = !asked;
  if (!asked) return $("query").focus();
  const action = asked.query !== undefined ? "search" : asked.label ? "with_label" : "in_group";
  const { total, rows } = await call(action, asked).catch((error) => {
    if (error.isOutdated) asked = undefined;
    throw error;
  });
  $("found-note").textContent = described(total, rows.length);
  $("bulk").hidden = rows.every((row) => row.is_persons);
  $("all-matches").hidden = total === rows.length || action !== "search";
  $("all-matches").textContent = `Label those and the other ${count(total - rows.length)}`;
  $("matches").replaceChildren(...rows.map(match));
  for (const box of $("matches").querySelectorAll("input")) ticks.set(Number(box.value), box.checked);
}

$("find").onsubmit = (event) => {
  event.preventDefault();
  asked = { query: $("query").value, by_meaning: event.submitter?.value === "meaning" };
  ticks = new Map();
  $("bulk-label").value = "";
  step(show);
};

$("bulk").onsubmit = (event) => {
  event.preventDefault();
  const rows = (selector) => [...$("matches").querySelectorAll(selector)].map((box) => Number(box.value));
  const label = $("bulk-label").value;
  if (event.submitter?.value === "all") change("accept_matches", { query: asked.query, without: [...ticks.keys()].filter((row) => !ticks.get(row)), label });
  else change("accept", { rows: rows(":checked"), label });
};

$("matches").onchange = ({ target }) => ticks.set(Number(target.value), target.checked);
$("untick").onclick = () => $("matches").querySelectorAll(":checked").forEach((box) => {
  box.checked = false;
  ticks.set(Number(box.value), false);
});
