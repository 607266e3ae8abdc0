import { $, count, counted, element } from "./common.js";
import { askFor } from "./ask.js";
import { call, change, plain, state, step } from "./project.js";

let asked;

function match({ row, text, labels, is_persons }) {
  const has = labels.length ? `${labels.join(", ")} (${is_persons ? "yours" : "unread"})` : "";
  return element("div", {},
    element("label", { className: "tick" },
      element("input", { type: "checkbox", value: row, checked: !is_persons, disabled: is_persons }),
      element("span", { dir: "auto" }, text, " ", element("span", { className: "soft" }, has))),
    plain(is_persons ? "Change" : "Answer", () => askFor(row)));
}

export function showAnswers(label) {
  asked = { label };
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
}

$("find").onsubmit = (event) => {
  event.preventDefault();
  asked = { query: $("query").value, by_meaning: event.submitter?.value === "meaning" };
  $("bulk-label").value = "";
  step(show);
};

$("bulk").onsubmit = (event) => {
  event.preventDefault();
  const rows = (selector) => [...$("matches").querySelectorAll(selector)].map((box) => Number(box.value));
  const label = $("bulk-label").value;
  if (event.submitter?.value === "all") change("accept_matches", { query: asked.query, without: rows("input:not(:checked)"), label });
  else change("accept", { rows: rows(":checked"), label });
};

$("untick").onclick = () => $("matches").querySelectorAll(":checked").forEach((box) => (box.checked = false));
