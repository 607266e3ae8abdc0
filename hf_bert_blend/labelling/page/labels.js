// Changing her mind: about a label, or about an answer.
import { $, counted, element } from "./common.js";
import { call, change, form, labelBox, plain, replaceCards, state } from "./project.js";
import { chip, chips } from "./badges.js";
import { showList } from "./search.js";

function card([label, answers, texts]) {
  const name = labelBox("New name, or a label to merge into");
  const parts = [labelBox("First new label"), labelBox("Second new label")];
  return element("details", { className: "card" },
    element("summary", {}, chip(label), " ", element("span", { className: "soft" }, `(${counted(answers, "answer")})`)),
    form(() => change("rename", { old: label, new: name.value }), name, element("button", {}, "Rename or merge")),
    form(() => change("split", { label, parts: parts.map((box) => box.value) }), ...parts, element("button", {}, "Split")),
    element("p", { className: "soft" }, `A split replaces this label with two. You are then asked its ${counted(answers, "text")} again, and there is no score until you have answered those.`),
    element("div", { className: "line" },
      plain("Show my answers", () => showList({ label, kind: "answered" })),
      plain(`Delete this label, and remove it from ${counted(texts, "text")}`, () => change("delete", { label }))));
}

const named = ({ labels }) => labels.join(" and ") || "no label";

function pair([first, second]) {
  const give = (to, { labels }) => () => change("answer", { row: to.row, labels, new: [], again: true });
  const shown = (one) => element("li", {}, element("bdi", {}, one.text.slice(0, 400)), " ", element("strong", {}, ...chips(one.labels)));
  return element("div", { className: "card" }, element("ul", {}, shown(first), shown(second)),
    element("div", { className: "line" },
      plain(`Both are ${named(second)}`, give(first, second)),
      plain(`Both are ${named(first)}`, give(second, first)),
      plain("Both answers are right", give(first, first))));
}

export async function show() {
  const pairs = await call("disagreements");
  $("no-labels").hidden = state.labels.length > 0;
  $("several").checked = state.takes_several;
  replaceCards($("label-list"), state.labels.toSorted(([a], [b]) => a.localeCompare(b)).map(card));
  $("pairs-note").textContent = pairs.length
    ? "The model finds the texts of each pair similar, but you gave them different labels. Many will be right as they are."
    : "None was found.";
  replaceCards($("pairs"), pairs.map(pair));
}

$("several").onclick = (event) => {
  event.preventDefault(); // it shows what the server has agreed to
  change("allow_several", { is_allowed: !state.takes_several });
};
