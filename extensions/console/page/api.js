/** Asks the console. The page's own address has the token, and so does each relative to it. */

/** The console did not answer, or no longer knows this page's token. */
export class Unreachable extends Error {
  /** @param {"gone" | "replaced"} why */
  constructor(why) {
    super("the console is not answering");
    this.why = why;
  }
}

/** Longer than the console gives a connection. */
const TIMEOUT = 35_000;

/**
 * @template {keyof Answers} Question
 * @param {Question} question
 * @param {object} details
 * @returns {Promise<Answers[Question]>}
 */
export async function ask(question, details = {}, timeout = TIMEOUT) {
  const body = JSON.stringify({ ask: question, ...details });
  let response, text;
  try {
    response = await fetch("api", { method: "POST", body, signal: AbortSignal.timeout(timeout) });
    text = await response.text();
  } catch {
    throw new Unreachable("gone");
  }
  if (response.status === 403) throw new Unreachable("replaced");
  if (!response.ok) throw new Error(text.trim());
  /** @type {unknown} */
  const answer = JSON.parse(text);
  return /** @type {Answers[Question]} */ (answer);
}

/** @param {unknown} error */
export function reason(error) {
  return error instanceof Error ? error.message : String(error);
}
