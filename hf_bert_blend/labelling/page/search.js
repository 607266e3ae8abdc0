import { $, count, counted, element } from "./common.js";
import { askFor } from "./ask.js";
import { call, change, plain, state, step } from "./project.js";

let asked;
let ticks = new Map(); // by row. They outlast a redrawing, and a match that turns up later has none

function match({ row, text, labels, is_persons }) {
  const has = labels.length ? `${labels.join(", ")} (${is_persons ? "yours" : "unread"})` : "";
  return element("div", {},
    element("label", { className: "tick" },
      element("input", { type: "checkbox", value: row, checked: !is_persons && (ticks.get(row) ?? !ticks.size), disabled: is_persons }),
      element("span", { dir: "auto" }, text, " ", element("span", { className: "soft" }, has))),
    plain(is_persons ? "Change" : "Answer", () => askFor(row)));
}

export function showAnswers(label) {
  asked = { label };
  ticks = new Map();
  $("query").value = "";
  location.hash = "search";
}

export async function show() {
  if (asked?.label && !state.labels.some(([name]) => name === asked.label)) asked = undefined;
  $("found-note").hidden = $("matches").hidden = $("bulk").hidden = !asked;
  if (!asked) return $("query").focus();
  const { total, rows } = await call("search", asked);
  const among = state.read < state.texts ? `, of the ${count(state.read)} read so far` : "";
  $("found-note").textContent = asked.by_meaning
    ? `The ${counted(total, "text")} nearest in meaning${among}. Untick those that do not fit.`
    : `${counted(total, "text")} found.${total > rows.length ? ` Here are ${rows.length}, at random.` : ""}`;
  $("bulk").hidden = rows.every((row) => row.is_persons);
  $("all-matches").hidden = total === rows.length;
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
