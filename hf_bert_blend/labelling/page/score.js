import { $, counted } from "./common.js";
import { call, showScore, state, whole } from "./project.js";

export function draw(status) {
  const { accuracy, interval, random, skipped_random, routed, target_precision, changed, more_pays } = status;
  const right = state.takes_several ? "It gets all of a text's labels right" : "It is right";
  $("accuracy").textContent = accuracy === null ? "It is too early to say."
    : `${right} about ${whole(accuracy)} of the time, and very likely between ${whole(interval[0])} and ${whole(interval[1])}.`;
  $("basis").textContent = `This rests on your answers to ${counted(random, "random row")}`
    + (accuracy === null ? ", and it takes 10, with two labels or more, once the model has read the first texts. " : ", each judged by a model that did not see it. ")
    + (state.files.length > 1 ? "They must stand for all the files, so the earlier ones count again only as a new file catches up. " : "")
    + (random * 10 < state.answers ? "If you deleted or split a label, the earlier ones count again once you have answered the next few texts. " : "")
    + (skipped_random ? `You skipped ${skipped_random} more. If those were the hard ones, the truth is lower. ` : "")
    + "To narrow the range, tick “Ask only random rows” under Answer. The trained model has a score of its own, from 30 random rows on.";
  $("routed").textContent = routed === null
    ? "None that can be shown yet. That takes about 60 random rows, and more where the model is often wrong."
    : `It is sure enough of about ${whole(routed)} of the texts, and should be right on ${whole(target_precision)} of those.`;
  $("pays").textContent = changed === null ? "Probably. This is judged from 100 answers on, once there is a score."
    : `${more_pays ? "Yes" : "Little"}. The last fifth of your answers changed the label of ${whole(changed)} of the texts.`
      + (more_pays ? "" : " Another fifth would probably gain under a point.");
}

export async function show() {
  const status = await call("status", { wait: false });
  showScore(status);
  draw(status);
}
