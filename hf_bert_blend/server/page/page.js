// A user's text, label or file name only ever becomes a text node, never markup.
const $ = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const count = (number) => number.toLocaleString("en");
const FAINTEST = 0.15; // of the strongest word's weight

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

async function ask(path, options) {
  const response = await fetch(new URL(path, location.origin + location.pathname), options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached. Try again.");
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => ({}));
  throw new Error(said.error ?? `The server answered ${response.status}.`);
}

const loading = ask("info").then((response) => response.json());

// One text

function reasonFor(row, info) {
  const routing = info.routing;
  if (row.novel) return "This text is unlike any that the model was trained on.";
  if (!routing?.threshold) return "This model has no threshold, so every answer goes to a person.";
  const side = row.decision === "auto" ? "reaches" : "is below";
  return `Its confidence of ${percent(row.confidence ?? row.score)} ${side} the ${percent(routing.threshold)} ` +
    `that was ${routing.certified === false ? "estimated" : "certified"} for ${percent(routing.target_precision)} precision.`;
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
  $("label").textContent = isNumber
    ? row.value.toLocaleString("en", { maximumSignificantDigits: 5 })
    : row.labels ? row.labels.join(", ") || "No label applies" : row.label;
  $("decision").textContent = row.decision === "auto" ? "Automatic" : "Needs review";
  $("decision").className = row.decision;
  $("why").textContent = reasonFor(row, info);
  $("decision").hidden = $("why").hidden = isNumber && !row.novel;
  $("scores").replaceChildren(...(isNumber ? [] : row.top).map(({ label, score }) => {
    const cells = [label, element("meter", { value: score, ariaHidden: "true" }), percent(score)];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  }));
  const strongest = Math.max(...row.words.map((word) => Math.abs(word.weight)));
  const best = row.words.filter((word) => word.weight >= FAINTEST * strongest).slice(0, 3);
  $("words").replaceChildren(
    ...texts.map((text, part) => marked(text, row.words.filter((word) => word.part === part), strongest)));
  $("subject").textContent = isNumber ? "a higher value" : row.label;
  $("strongest").textContent = best.length ? `Strongest: ${best.map((word) => word.word).join(", ")}.` : "";
}

let asking;
$("try").onsubmit = async (event) => {
  event.preventDefault();
  asking?.abort();
  asking = new AbortController();
  $("text-error").textContent = "";
  $("answer").ariaBusy = "true";
  try {
    const info = await loading;
    const texts = [$("text"), $("second")].slice(0, info.pairs ? 2 : 1).map((box) => box.value);
    const body = JSON.stringify({ texts: [texts], top_k: 5, explain: true });
    const [row] = await (await ask("classify", { method: "POST", body, signal: asking.signal })).json();
    if (row.label === null) throw new Error("Type a text first.");
    show(row, texts, info);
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

// A file

async function* eventsIn(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let line = "", part; !(part = await reader.read()).done; ) {
    const [more, ...others] = part.value.split("\n");
    line += more;
    for (const next of others) {
      yield JSON.parse(line);
      line = next;
    }
  }
}

function offer({ name, counts, notes, base64 }) {
  const link = $("download");
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(new Blob([Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0))]));
  Object.assign(link, { download: name, textContent: `Download ${name}`, hidden: false }).focus();
  $("status").textContent =
    `Done: ${count(counts.auto)} automatic, ${count(counts.review)} to review, ${count(counts.blank)} blank.`;
  $("notes").textContent = notes.join(" ");
}

async function labelled(file, signal) {
  const most = (await loading).limits.file_bytes;
  if (file.size > most) throw new Error(`${file.name} is over ${most / 1e6} MB. Split it, or use bert-blend predict.`);
  const query = new URLSearchParams([["name", file.name], ...new FormData($("upload"))]);
  for await (const event of eventsIn(await ask(`file?${query}`, { method: "POST", body: file, signal }))) {
    if (event.error) throw new Error(event.error);
    if (event.name) return event;
    $("progress").value = event.done / event.total;
    $("status").textContent = `Labelled ${count(event.done)} of ${count(event.total)} rows.`;
  }
  throw new Error("The connection was lost before the file was finished. Try again.");
}

let uploading;
$("upload").onsubmit = async (event) => {
  event.preventDefault();
  const [file] = $("file").files;
  if (!file) return $("file").focus();
  uploading?.abort();
  const own = (uploading = new AbortController());
  $("file-error").textContent = $("notes").textContent = "";
  $("status").textContent = `Reading ${file.name}.`;
  $("progress").removeAttribute("value");
  $("progress").hidden = $("cancel").hidden = !($("download").hidden = true);
  try {
    offer(await labelled(file, own.signal));
  } catch (error) {
    if (own !== uploading) return;
    $("status").textContent = own.signal.aborted ? "Cancelled." : "";
    $("file-error").textContent = own.signal.aborted ? "" : error.message;
    $("reading").open ||= /--(text|sheet|encoding)/.test(error.message);
  }
  $("progress").hidden = $("cancel").hidden = true;
};
$("cancel").onclick = () => uploading.abort();
$("file").onclick = () => ($("file").value = ""); // so that choosing the same file again counts as a change
$("file").onchange = () => $("upload").requestSubmit();

// A file that misses the box would otherwise replace the page.
document.ondragover = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  $("drop").classList.toggle("over", event.type === "dragover");
  if (event.type !== "drop") return;
  $("file").files = event.dataTransfer.files;
  $("upload").requestSubmit();
};
document.ondragleave = () => $("drop").classList.remove("over");

loading.then((info) => {
  document.title = $("name").textContent = info.model_id;
  const kind = info.task === "regression" ? "Gives a number" : `Knows ${count(info.labels.length)} labels`;
  const score = "accuracy" in info.metrics ? `, and was right on ${percent(info.metrics.accuracy)} of its test rows` : "";
  $("about").textContent = `${kind}${score}. Nothing that you send here is kept.`;
  $("formats").textContent = `Excel, CSV, JSON or Parquet, up to ${info.limits.file_bytes / 1e6} MB.`;
  $("file").accept = info.file_formats.join(",");
  for (const part of document.querySelectorAll(".pair")) part.hidden = !info.pairs;
  $("second").required = info.pairs;
}, (error) => ($("text-error").textContent = error.message));
