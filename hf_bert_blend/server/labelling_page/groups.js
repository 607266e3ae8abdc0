import { $, count, counted, element } from "./common.js";
import { call, change, form, labelBox, plain, replaceCards, state, step } from "./project.js";

const typed = new Map(); // names that she has begun, which outlast a redrawing
let onward = 0;
let isWaiting = false;

function card({ id, size, keywords, examples, label, is_skipped }) {
  const box = labelBox("A name for this group", typed.get(id) ?? label ?? "");
  box.oninput = () => typed.set(id, box.value);
  const done = (name, more) => {
    onward = 1;
    typed.delete(id);
    change(name, { group: id, ...more });
  };
  const outcome = label ? " Named." : is_skipped ? " Skipped." : "";
  return element("div", { className: `card ${label ? "named" : is_skipped ? "skipped" : ""}` },
    element("label", { className: "tick" },
      element("input", { type: "checkbox", value: id }),
      element("span", {}, element("strong", {}, keywords.join(", ")), " ",
        element("span", { className: "soft" }, `${counted(size, "text")}.${outcome}`))),
    element("ul", {}, ...examples.map((text) => element("li", { dir: "auto" }, text))),
    form(() => done("name_group", { label: box.value }), box, element("button", {}, "Name"),
      plain("Split", () => change("split_group", { group: id })), plain("Skip", () => done("skip_group"))));
}

export async function show() {
  const groups = await call("groups");
  isWaiting = !groups.length && state.read < state.pool;
  replaceCards($("group-list"), groups.map(card), onward);
  onward = 0;
  $("merge").hidden = groups.length < 2;
  $("regroup").textContent = isWaiting ? "Group those read so far" : "Group the rest again";
  $("groups-note").hidden = groups.length > 0;
  $("groups-note").textContent = isWaiting
    ? `The groups come when ${count(state.pool)} texts have been read. Meanwhile you can answer some.`
    : "Every text has a label, so there is nothing to group.";
}

export const tick = () => isWaiting && state.read >= state.pool && step(show);

$("merge").onclick = () =>
  change("merge_groups", { groups: [...$("group-list").querySelectorAll(":checked")].map((box) => Number(box.value)) });
$("regroup").onclick = () => change("regroup");
