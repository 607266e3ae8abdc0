// A label's key and colour. Both follow from its place among the project's labels, so they stay from text to text.
import { element } from "./common.js";
import { state } from "./project.js";

export const NONE_OF_THESE = "none of these"; // training knows this label for texts that fit none
const GOLDEN_ANGLE = 137.5; // so that neighbours' hues are far apart, however many there are

const names = () => state.labels.map(([name]) => name);
const keyed = () => names().filter((name) => state.takes_several || name !== NONE_OF_THESE); // that has 0

// All keys are of one length, so that none is the start of another: 1 to 9, or else 11 to 99, and so on.
export function keys() {
  const all = keyed();
  let first = 1;
  for (let power = 10; first + all.length > power; power *= 10) first = power + 1;
  return new Map(all.map((name, at) => [name, String(first + at)]));
}

export function chip(name) {
  const at = names().indexOf(name);
  // A long name may break after an underscore.
  const made = element("span", { dir: "auto", className: at < 0 ? "" : "chip" }, ...name.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]));
  made.style.setProperty("--hue", 250 + at * GOLDEN_ANGLE);
  made.style.setProperty("--light", [0.62, 0.76, 0.69][at % 3]);
  return made;
}

export const chips = (labels) => labels.length ? labels.flatMap((name, at) => [at ? " and " : "", chip(name)]) : ["no label"];
