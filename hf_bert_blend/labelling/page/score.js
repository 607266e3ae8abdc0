import { $, counted, tile } from "./common.js";
import { latest, show as showPanel } from "./panel.js";
import { call, state, whole } from "./project.js";

function draw(status) {
  const { accuracy, interval, random, skipped_random, routed, target_precision, changed, more_pays } = status;
  $("score-tiles").replaceChildren(
    tile(accuracy === null ? "–" : whole(accuracy), "right", interval ? `likely ${whole(interval[0])} to ${whole(interval[1])}` : ""),
    tile(routed === null ? "–" : whole(routed), "it could label alone", routed === null ? "" : `and be right on at least ${whole(target_precision)} of those`),
    tile(changed === null ? "–" : whole(changed), "of the texts got another label", "through your latest answers"));
  const right = state.takes_several ? "It gets all of a text's labels right" : "It is right";
  $("accuracy").textContent = accuracy === null ? "It is too early to say."
    : `${right} about ${whole(accuracy)} of the time, and very likely between ${whole(interval[0])} and ${whole(interval[1])}.`;
  $("basis").textContent = `About one text in five is drawn at random, and only those score the model. This rests on your answers to ${counted(random, "random row")}`
    + (accuracy === null ? ". A score needs 10 of them and two labels, and waits until the model has read the first texts. " : ", each judged by a model that did not see it. ")
    + (state.files.length > 1 ? "After you add a file, the score waits until enough of its rows have been drawn too. " : "")
    + (random * 10 < state.answers ? "If you deleted or split a label, the score comes back once you have answered the next few texts. " : "")
    + (skipped_random ? `You skipped ${skipped_random} more. If those were the hard ones, the truth is lower. ` : "")
    + "To narrow the range, tick “Ask only random rows” under Answer. The model that you train under Finish gets its own score, if there are 30 random rows.";
  $("routed").textContent = routed === null
    ? "It is too early to say. That takes about 60 random rows, and more where the model is often wrong."
    : `It is sure enough of about ${whole(routed)} of the texts, and should be right on at least ${whole(target_precision)} of those.`;
  $("pays").textContent = changed === null ? "Probably. That can be measured after 100 answers."
    : `${more_pays ? "Yes" : "Little"}. The last fifth of your answers changed the label of ${whole(changed)} of the texts.`
      + (more_pays ? "" : " Another fifth would probably gain under a point.");
}

export async function show() {
  const status = await call("status", { wait: false });
  latest.status = status;
  showPanel();
  draw(status);
}
