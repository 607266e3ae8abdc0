// The side panel: progress, the score as it has grown, each label's counts, and the latest answers.
import { $, count, counted, element, tile } from "./common.js";
import { askFor } from "./ask.js";
import { chip, chips, keys } from "./badges.js";
import { link, state, whole } from "./project.js";
import { showList } from "./search.js";

export const latest = { status: null, predicted: null, curve: [] }; // what is measured in the pauses between answers
const drawn = new Map();

// Only a change is drawn, or the keyboard would lose its place every second.
function draw(id, data, children) {
  if (drawn.get(id) !== JSON.stringify(data)) $(id).replaceChildren(...children());
  drawn.set(id, JSON.stringify(data));
}

function scoreTile() {
  const { accuracy = null, interval, random = 0 } = latest.status ?? {};
  if (accuracy !== null) return tile(whole(accuracy), "right", `likely ${whole(interval[0])} to ${whole(interval[1])}`);
  if (!latest.status) return tile("…", "right");
  return tile("–", "no score yet", random < 10 && state.answers < 50 ? "It comes after about 50 answers." : "See Score for why.");
}

function shape(name, attributes, text = "") {
  const made = document.createElementNS($("curve").namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.textContent = text;
  return made;
}

function curve(points) {
  const [first, last] = [points[0], points.at(-1)];
  const bottom = Math.floor(10 * Math.min(...points.map(({ interval }) => interval[0]))) / 10;
  const x = (answers) => 36 + 300 * (answers - first.answers) / (last.answers - first.answers);
  const y = (share) => 78 - 70 * (share - bottom) / (1 - bottom);
  const line = (value) => points.map((point) => `${x(point.answers)},${y(value(point))}`);
  const end = { "text-anchor": "end" };
  return [
    shape("title", {}, `The score was ${whole(first.accuracy)} after ${first.answers} answers, and is ${whole(last.accuracy)} after ${last.answers}.`),
    ...[bottom, 1].flatMap((share) => [
      shape("line", { x1: 36, x2: 336, y1: y(share), y2: y(share) }),
      shape("text", { x: 32, y: y(share) + 4, ...end }, whole(share)),
    ]),
    shape("polygon", { points: [...line(({ interval }) => interval[0]), ...line(({ interval }) => interval[1]).reverse()].join(" ") }),
    shape("polyline", { points: line(({ accuracy }) => accuracy).join(" ") }),
    shape("text", { x: 36, y: 93 }, `after ${counted(first.answers, "answer")}`),
    shape("text", { x: 336, y: 93, ...end }, "now"),
  ];
}

function countRow([label, answered, , unread], key) {
  const cells = Object.entries({ answered, unread, predicted: latest.predicted && (latest.predicted[label] ?? 0) }).map(([kind, number]) =>
    element("td", {}, number ? link(count(number), () => showList({ label, kind }), { ariaLabel: `${number} ${kind}: ${label}` }) : element("span", {}, number === 0 ? "0" : "…")));
  return element("tr", {}, element("th", { scope: "row", title: label }, key ? element("kbd", {}, key) : "", chip(label)), ...cells);
}

const recentRow = ({ row, text, labels }) => element("li", {},
  element("div", { className: "soft", dir: "auto", title: text }, text),
  element("div", { title: labels.join(" and ") }, ...chips(labels)),
  link("Change", () => askFor(row)));

export function show() {
  const { answers, texts, read, labels, recent } = state;
  draw("progress-tiles", [answers, texts, latest.status], () => [tile(count(answers), "answered", `of ${counted(texts, "text")}`), scoreTile()]);
  const now = latest.status?.interval && { ...latest.status };
  const points = now ? [...latest.curve.filter((point) => point.answers < now.answers), now] : [];
  $("curve").toggleAttribute("hidden", points.length < 2);
  draw("curve", points, () => (points.length < 2 ? [] : curve(points)));
  $("reading").hidden = read === texts || Boolean(state.failure);
  $("reading-note").textContent = `The model is still reading your file, and is at ${count(read)}. You need not wait.`;
  $("reading-bar").value = read / texts;
  $("by-label").hidden = !labels.length;
  $("label-count").textContent = `Your ${counted(labels.length, "label")}`;
  draw("count-rows", [labels, latest.predicted, state.takes_several], (own = keys()) => labels.map((row) => countRow(row, own.get(row[0]))));
  $("history").hidden = !recent.length;
  draw("recent", [recent, labels.map(([name]) => name)], () => recent.map(recentRow));
}
