/** Buttons that change something: the question before, the wait, and the word after. */

import { reason } from "./api.js";
import { draw, element, h } from "./dom.js";
import { sentence } from "./format.js";
import { redraw, refresh } from "./updates.js";

const NOTICE_TIME = 8000;

/** @type {Set<string>} */
const busy = new Set();
let noticeTimer = 0;

/**
 * @param {string} label
 * @param {object} options
 * @param {string} options.subject what it acts on, which takes one action at a time
 * @param {string} [options.name] what a screen reader calls it
 * @param {string} [options.style]
 * @param {() => Promise<string | undefined>} act gives what to say when it is done
 */
export function button(label, { subject, name, style }, act) {
  const onclick = async () => {
    if (busy.has(subject)) return;
    busy.add(subject);
    redraw();
    try {
      const done = await act();
      if (done) notify(done, false);
    } catch (error) {
      notify(sentence(reason(error)), true);
    }
    busy.delete(subject);
    refresh();
  };
  // A button that is really disabled loses the focus.
  const state = { "aria-disabled": busy.has(subject), "aria-label": name };
  return h("button", { key: label, type: "button", class: style, ...state, onclick }, label);
}

/**
 * Asks before mail is destroyed. Enter and Escape both keep it.
 * @param {string} question
 * @param {string} verb
 * @param {...import("./dom.js").Child} details
 * @returns {Promise<boolean>}
 */
export function confirmed(question, verb, ...details) {
  const dialog = /** @type {HTMLDialogElement} */ (element("question"));
  // Drawing another question now would put it under a click that was meant for this one.
  if (dialog.open) return Promise.resolve(false);
  return new Promise((resolve) => {
    /** @param {boolean} isYes */
    const answer = (isYes) => () => {
      dialog.close();
      resolve(isYes);
    };
    const keep = h("button", { autofocus: true, onclick: answer(false) }, "Cancel");
    const destroy = h("button", { class: "destroy", onclick: answer(true) }, verb);
    const title = h("h2", { id: "question-title" }, question);
    draw(dialog, title, ...details, h("div", { class: "buttons" }, keep, destroy));
    dialog.oncancel = answer(false);
    dialog.showModal();
  });
}

/**
 * @param {string} text
 * @param {boolean} isFailure
 */
function notify(text, isFailure) {
  const notice = element("notice");
  draw(notice, h("p", { class: isFailure && "failure" }, text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => draw(notice), NOTICE_TIME);
}
