// One text: its answer, and the words that drove it.
import { $, amount, ask, count, element, modelInfo, percent, scaleOf } from "./common.js";

const FAINTEST = 0.15; // of the strongest word's weight
const NOVEL = "This text is unlike any that the model was trained on, so its scores mean little, however high.";
const CUT = "This text is too long for the model, which read only its start and its end.";

function reasonFor(row, info) {
  if ("value" in row) return `${scaleOf(info)} ${row.novel ? NOVEL : ""}`;
  const routing = info.routing;
  if (row.label === info.other) return "This text seems to fit none of the labels, so a person reads it.";
  if (row.novel) return NOVEL;
  if (!routing?.threshold) return "This model has not been shown to be right often enough, so a person checks every answer.";
  const evidence = routing.certified === false ? "estimated" : "shown";
  if (row.decision === "review" && routing.floors && row.confidence >= routing.threshold) {
    return `It might be ${routing.floors.map((floor) => floor.label).join(" or ")}, which must not be missed, so a person checks it.`;
  }
  if (row.decision === "review" && row.truncated && row.confidence >= routing.threshold) {
    return "The model learnt from far shorter texts, so a person checks this one.";
  }
  if (row.decision === "review" && row.confidence >= routing.threshold) {
    return "The recent texts are unlike those that the model was measured on, so a person checks this one.";
  }
  return `The model is ${percent(row.confidence)} sure, and an answer is automatic from ` +
    `${percent(routing.threshold)}. At least ${percent(routing.target_precision)} of those are ${evidence} to be right.`;
}

function marked(text, words, strongest) {
  const characters = Array.from(text); // the server counts code points
  const line = element("p", { dir: "auto" });
  let done = 0;
  for (const word of words.sort((one, other) => one.start - other.start)) {
    const strength = word.weight / strongest;
    if (!(Math.abs(strength) >= FAINTEST)) continue;
    const mark = element("mark", { className: strength > 0 ? "for" : "against" }, word.word);
    mark.style.setProperty("--strength", Math.abs(strength));
    line.append(characters.slice(done, word.start).join(""), mark);
    done = word.end;
  }
  line.append(characters.slice(done).join(""));
  return line;
}

function show(row, texts, info) {
  const isNumber = "value" in row;
  const labels = row.labels ?? [row.label];
  $("label").textContent = isNumber ? amount(row.value, info) : labels.join(", ") || "No label applies";
  $("decision").textContent = row.decision === "auto" ? "Automatic" : "Needs review";
  $("decision").className = row.decision;
  $("decision").hidden = isNumber && !row.novel;
  $("why").textContent = `${row.truncated ? CUT : ""} ${reasonFor(row, info)}`.trim();
  $("scores").replaceChildren(...(isNumber ? [] : row.top).map(({ label, score }) => {
    const cells = [label, element("meter", { value: score, ariaHidden: "true" }), percent(score)];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  }));
  const strongest = Math.max(...row.words.map((word) => Math.abs(word.weight)));
  const best = row.words.filter((word) => word.weight >= FAINTEST * strongest).slice(0, 3);
  $("words").replaceChildren(
    ...texts.map((text, part) => marked(text, row.words.filter((word) => word.part === part), strongest)));
  $("subject").textContent = isNumber ? "a higher value" : labels.join(" or ") || "giving no label";
  $("strongest").textContent = best.length ? `Strongest: ${best.map((word) => word.word).join(", ")}.` : "";
}

async function classify(signal) {
  const info = await modelInfo();
  const texts = [$("text"), $("second")].slice(0, info.pairs ? 2 : 1).map((box) => box.value);
  const most = info.limits.text_characters;
  if (texts.some((text) => Array.from(text).length > most)) {
    throw new Error(`That is over ${count(most)} characters. Shorten it.`);
  }
  const body = JSON.stringify({ texts: [texts], top_k: 5, explain: true });
  const [row] = await (await ask("classify", { method: "POST", body, signal })).json();
  if (row.label === null) throw new Error("Type a text first.");
  show(row, texts, info);
}

let asking;
$("try").onsubmit = async (event) => {
  event.preventDefault();
  asking?.abort();
  asking = new AbortController();
  $("text-error").textContent = "";
  $("answer").ariaBusy = "true";
  try {
    await classify(asking.signal);
  } catch (error) {
    if (error.name === "AbortError") return;
    $("text-error").textContent = error.message;
  }
  $("answer").hidden = Boolean($("text-error").textContent);
  $("answer").ariaBusy = "false";
};

for (const box of [$("text"), $("second")]) {
  box.onkeydown = (event) => {
    // While Chinese is being typed, Enter picks the characters. Safari shows that only by the key code.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    $("try").requestSubmit();
  };
}
