/** Lets any part of the page have the whole drawn again, or read again from the console. */

export const updates = new EventTarget();

export function redraw() {
  updates.dispatchEvent(new Event("redraw"));
}

export function refresh() {
  updates.dispatchEvent(new Event("refresh"));
}
