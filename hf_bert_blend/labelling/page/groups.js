import { $, count, counted, element } from "./common.js";
import { call, change, form, labelBox, link, plain, replaceCards, state, step } from "./project.js";
import { showList } from "./search.js";

const typed = new Map(); // names that she has begun, which outlast a redrawing
let onward = 0;
let isWaiting = false;
let groups = [];

const ticked = () => groups.filter(({ id }) => $("group-list").querySelector(`[value="${id}"]:checked`));

// Merged groups keep their name only if they have one between them.
function drawMerge() {
  const names = new Set(ticked().map(({ label }) => label).filter(Boolean));
  const losing = names.size > 1 ? ticked().reduce((sum, { named }) => sum + named, 0) : 0;
  $("merge").textContent = `Merge the ticked groups${losing ? `, and take their names from ${counted(losing, "text")}` : ""}`;
}

function card({ id, size, keywords, examples, label, named, is_skipped }) {
  const box = labelBox("A name for this group", typed.get(id) ?? label ?? "");
  box.oninput = () => typed.set(id, box.value);
  const done = (name, more) => {
    onward = 1;
    typed.delete(id);
    change(name, { group: id, ...more });
  };
  const outcome = label ? ` This group is named. Split or Skip takes the name from ${counted(named, "text")}.` : is_skipped ? " Skipped." : "";
  return element("div", { className: `card ${label ? "named" : is_skipped ? "skipped" : ""}` },
    element("label", { className: "tick" },
      element("input", { type: "checkbox", value: id }),
      element("span", {}, element("strong", {}, keywords.join(", ")), " ",
        element("span", { className: "soft" }, `${counted(size, "text")}.${outcome}`))),
    element("ul", {}, ...examples.map((text) => element("li", { dir: "auto" }, text))),
    link("Show all of this group", () => showList({ group: id })),
    form(() => done("name_group", { label: box.value }), box, element("button", {}, "Name"),
      plain("Split", () => change("split_group", { group: id })), plain("Skip", () => done("skip_group"))));
}

export async function show() {
  groups = await call("groups");
  isWaiting = !groups.length && state.read < state.pool && !state.failure;
  replaceCards($("group-list"), groups.map(card), onward);
  onward = 0;
  drawMerge();
  $("merge").hidden = groups.length < 2;
  $("regroup").textContent = isWaiting ? "Group those read so far" : "Group the rest again";
  $("groups-note").hidden = groups.length > 0;
  $("groups-note").textContent = state.failure ? "There are no groups, as the texts cannot be read." : isWaiting
    ? `The groups come when ${count(state.pool)} texts have been read. Meanwhile you can answer some.`
    : "Every text has a label, so there is nothing to group.";
}

export const tick = () => isWaiting && (state.read >= state.pool || state.failure) && step(show);

$("group-list").onchange = drawMerge;
$("merge").onclick = () => change("merge_groups", { groups: ticked().map(({ id }) => id) });
$("regroup").onclick = () => change("regroup", { wait: false });
