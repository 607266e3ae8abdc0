// A user's text, label or file name only ever becomes a text node, never markup.
export const $ = (id) => document.getElementById(id);
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const FAILURE = "Something went wrong in the server. Try again and, if it goes on, tell whoever runs it.";
// The server's own messages are for programmers.
const REFUSALS = {
  401: "The key was not accepted. Try again, and type it as the password, with any name.",
  408: "The connection was too slow. Try again.",
  413: "That is more than the server takes at once. Send less.",
  429: "The server is busy. Try again in a moment.",
  503: "The server is stopping or starting. Try again in a minute.",
};

export function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

export const tile = (figure, name, more = "") => element("div", {}, element("b", {}, figure), name, element("small", {}, more));

export async function ask(path, options) {
  const response = await fetch(new URL(path, location.origin + location.pathname), options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached. Try again.");
  });
  if (response.ok) return response;
  // This one tells whoever runs the server how to allow the address.
  if (response.status === 403) throw new Error((await response.json().catch(() => ({}))).error ?? FAILURE);
  throw Object.assign(new Error(REFUSALS[response.status] ?? FAILURE), { status: response.status });
}

let info;
export async function modelInfo() {
  if (!info) {
    info = await (await ask("info")).json();
    document.dispatchEvent(new CustomEvent("model", { detail: info }));
  }
  return info;
}

// A regression's number, with no more digits than its error warrants.
export function amount(value, { metrics, trained_values }) {
  const error = metrics.mae || trained_values.deviation || 1;
  const digits = Math.min(Math.max(1 - Math.floor(Math.log10(error)), 0), 20);
  return value.toLocaleString("en", { maximumFractionDigits: digits });
}

export function scaleOf(info) {
  const { lowest, highest, mean, deviation } = info.trained_values;
  const range = lowest === undefined
    ? `average ${amount(mean, info)}, give or take ${amount(deviation, info)}`
    : `run from ${amount(lowest, info)} to ${amount(highest, info)}`;
  const error = "mae" in info.metrics ? `Its answers are off by ${amount(info.metrics.mae, info)} on average.` : "";
  return `The values that the model learnt from ${range}. ${error}`;
}
