// A file: it is previewed, labelled and offered for download.
import * as choices from "./choices.js";
import { $, FAILURE, ask, count, counted, modelInfo, scaleOf } from "./common.js";

const RETRY_MILLISECONDS = 5000;
const LOST = "The connection was lost before the file was finished. Try again.";
const quoted = (name) => `“${name}”`;
let file;
let working;

// The focus moves on to the next step only from the last one, and never away from typing or from a list.
function offerFocus(control) {
  if ([document.body, $("file"), $("start"), $("cancel")].includes(document.activeElement)) control.focus();
}

async function* eventsIn(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () => reader.read().catch(() => Promise.reject(new Error(LOST)));
  for (let line = "", part; !(part = await next()).done; ) {
    const [more, ...others] = part.value.split("\n");
    line += more;
    for (const start of others) {
      yield JSON.parse(line);
      line = start;
    }
  }
}

async function contentOf(file) {
  const { limits, file_formats } = await modelInfo();
  if (!file_formats.some((ending) => file.name.toLowerCase().endsWith(ending))) {
    throw new Error(`${file.name} is not a kind of file that can be read here. Save it as .xlsx or .csv.`);
  }
  if (file.size > limits.file_bytes) {
    throw new Error(`${file.name} is over ${limits.file_bytes / 1e6} MB. Split it into smaller files.`);
  }
  // If fetch read the file, this failure would look like the network's.
  return file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} has been changed or moved since you chose it. Choose it again.`);
  });
}

async function inTurn(path, options) {
  for (;;) {
    try {
      return await ask(path, options);
    } catch (error) {
      if (error.status !== 429) throw error;
    }
    $("status").textContent = "Other files are being labelled. Yours will start by itself.";
    await new Promise((resume) => {
      setTimeout(resume, RETRY_MILLISECONDS);
      options.signal.onabort = resume;
    });
  }
}

async function lastEvent(route, columns, signal) {
  const query = new URLSearchParams([["name", file.name], ...choices.readingChoices(), ...columns]);
  const body = await contentOf(file);
  for await (const event of eventsIn(await inTurn(`${route}?${query}`, { method: "POST", body, signal }))) {
    if (!("done" in event)) return event;
    $("progress").value = event.done / event.total;
    $("status").textContent = `Labelled ${count(event.done)} of ${counted(event.total, "row")}.`;
  }
  throw new Error(LOST);
}

function clear() {
  working?.abort();
  working = undefined;
  URL.revokeObjectURL($("download").href);
  $("file-error").textContent = $("status").textContent = "";
  $("result").hidden = $("work").hidden = true;
  $("start").hidden = false;
}

// The server's last word on the file, or nothing if it failed, was cancelled or was overtaken.
async function send(route, columns) {
  clear();
  const own = (working = new AbortController());
  $("status").textContent = `Reading ${file.name}.`;
  $("progress").removeAttribute("value");
  $("work").hidden = false;
  const event = await lastEvent(route, columns, own.signal).catch(({ message }) => ({ error: message, problem: message }));
  if (own !== working) return undefined;
  clear();
  choices.showQuestion(event);
  if (!event.error) return event;
  if (event.needs === "sheet") offerFocus($("sheet"));
  else $("file-error").textContent = event.problem ?? FAILURE;
  return undefined;
}

async function preview() {
  choices.forgetColumns();
  const event = await send("preview", []);
  if (!event) return;
  const { pairs } = await modelInfo();
  if (!event.rows) {
    $("question").textContent = "";
    $("file-error").textContent = "There are no rows to label here.";
    return;
  }
  choices.showColumns(event, pairs);
  offerFocus(event.needs ? $("columns").querySelector("input") : $("start"));
}

function describeColumns(added, hasHeader) {
  const name = (plain) => quoted(added[plain]);
  const names = Object.values(added).map(quoted).join(", ");
  const where = hasHeader ? "The answers are in the last columns."
    : `Your file has no header, so the last ${Object.keys(added).length} columns have none. In order, they are ${names}.`;
  const final = `${name("final_label")} is your own label where the row has one, and otherwise the model's answer.`;
  if (!added.score) return `${where} ${final}`;
  const novel = added.novel ? `${name("novel")} marks a text unlike any that it learnt from (its ${name("novelty")} is over 1). ` : "";
  return `${where} To find the rows to check, filter ${name("decision")} for “review”. ${final} ${name("score")} is how sure the model is, and a text that is far from its training rows needs a higher one to be automatic. `
    + `${novel}${name("truncated")} marks a long text of which only the start and the end were read.`;
}

function offer({ name, counts, added, marked_blanks, has_header, base64, sheet, text, text_pair, cautions, remarks }, info) {
  const characters = atob(base64);
  const bytes = new Uint8Array(characters.length).map((_, index) => characters.charCodeAt(index));
  const link = { href: URL.createObjectURL(new Blob([bytes])), download: name, textContent: `Download ${name}` };
  Object.assign($("download"), link);
  const isNumber = info.task === "regression";
  const answered = isNumber
    ? `${counted(counts.auto + counts.review, "row")} given a number`
    : `${count(counts.auto)} automatic, ${count(counts.review + marked_blanks)} to review`;
  $("status").textContent = `Done: ${answered}, ${count(counts.blank - (isNumber ? 0 : marked_blanks))} blank.`
    + (marked_blanks && !isNumber ? ` Of those to review, ${count(marked_blanks)} ${marked_blanks > 1 ? "have" : "has"} no text.` : "");
  const columns = `column${text.length > 1 ? "s" : ""} ${text.map(quoted).join(" and ")}`;
  const second = text_pair === null ? "" : `, paired with ${quoted(text_pair)}`;
  $("used").textContent = `Labelled the ${columns}${second}${sheet === null ? "" : `, on the sheet ${quoted(sheet)}`}.` +
    (isNumber ? ` ${scaleOf(info)}` : "");
  $("added").textContent = describeColumns(added, has_header);
  $("notes").textContent = remarks.join(" ");
  choices.showCautions(cautions);
  $("result").hidden = false;
  offerFocus($("download"));
  $("start").hidden = true;
}

$("upload").onsubmit = async (submitted) => {
  submitted.preventDefault();
  if ($("found").hidden || working) return;
  const info = await modelInfo();
  try {
    const sending = send("file", choices.columnChoices(info.pairs));
    offerFocus($("cancel"));
    $("start").hidden = true;
    const event = await sending;
    if (event) offer(event, info);
    else if (!working) offerFocus($("start"));
  } catch (error) {
    $("file-error").textContent = error.message;
  }
};

function start(chosen) {
  file = chosen;
  $("file-name").textContent = file.name;
  $("choices").hidden = false;
  choices.forgetChoices(file.name);
  preview();
}

$("choices").onchange = ({ target }) => {
  if (choices.changesTheRows(target)) return preview();
  clear(); // a file that was labelled from other columns must not pass for this choice
  $("question").textContent = "";
  return choices.markChosen();
};

$("cancel").onclick = () => {
  clear();
  $("status").textContent = "Cancelled.";
  $($("found").hidden ? "file" : "start").focus();
};

$("file").onchange = () => {
  const [chosen] = $("file").files;
  $("file").value = ""; // so that choosing the same file again counts as a change
  if (chosen) start(chosen);
};

// A file that misses the box would otherwise replace the page.
document.ondragover = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  $("drop").classList.toggle("over", event.type === "dragover");
  if (event.type !== "drop") return;
  const { files } = event.dataTransfer;
  if (files.length === 1) start(files[0]);
  else $("file-error").textContent = "Drop one file at a time.";
  $("drop").scrollIntoView();
};
document.ondragleave = () => $("drop").classList.remove("over");
