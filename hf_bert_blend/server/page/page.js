import { $, amount, count, counted, modelInfo, percent, tile } from "./common.js";
import "./file.js";
import "./text.js";

function score(info) {
  const { metrics, scored_on: scored } = info;
  if (!scored) return "It has not been scored.";
  const rows = scored.source === "cross_validation"
    ? `${counted(scored.rows, "training row")}, each judged by a copy of the model that had not seen it`
    : scored.rows ? counted(scored.rows, "test row") : "the rows that it was checked on";
  const it = info.export === "int8" ? "Before it was made smaller and faster, it" : "It"; // an export is not scored again
  if (info.task === "regression") return `${it} was off by ${amount(metrics.mae, info)} on average on ${rows}.`;
  const verb = info.task === "multi_label" ? "got every label right" : "was right";
  return `${it} ${verb} on ${percent(metrics.accuracy)} of ${rows}.`;
}

function figures(info) {
  const { metrics, scored_on: scored, routing, labels, task } = info;
  if (task === "regression") return scored ? [tile(amount(metrics.mae, info), "off, on average")] : [];
  const tiles = [tile(count(labels.length), labels.length === 1 ? "label" : "labels")];
  if (scored) tiles.push(tile(percent(metrics.accuracy), task === "multi_label" ? "wholly right" : "right"));
  const isRouting = routing?.threshold != null;
  return [...tiles, isRouting ? tile(`${+(100 * routing.target_precision).toFixed(2)}%`, "the target for automatic answers") : tile("All", "answers need review")];
}

document.addEventListener("model", ({ detail: info }) => {
  document.title = $("name").textContent = info.model_id;
  const kind = info.task === "regression" ? "Gives a number" : `Knows ${counted(info.labels.length, "label")}`;
  $("about").textContent = `${kind}. ${score(info)} Nothing that you send here is kept.`;
  $("figures").replaceChildren(...figures(info));
  $("formats").textContent = `Excel, CSV, JSON or Parquet, up to ${info.limits.file_bytes / 1e6} MB.`;
  $("file").accept = info.file_formats.join(",");
  for (const part of document.querySelectorAll(".pair")) part.hidden = !info.pairs;
  $("second").required = info.pairs;
});

modelInfo().catch((error) => ($("text-error").textContent = error.message));
