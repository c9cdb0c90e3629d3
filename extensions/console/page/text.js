/** Shows the characters that a model would read and a person would not see. */

/** Controls, direction marks, tags, fillers and the like. A tab or a newline shows as itself. */
const HIDDEN = /((?:(?![\t\n])[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800])+)/gu;
/** Each piece becomes a node, so past this many the escapes are left in the text, unmarked. */
const MOST_PIECES = 200;

/**
 * Splits text into what can be shown as it is, and escapes for what cannot.
 * @param {string} text
 */
export function pieces(text) {
  const marked = text.split(HIDDEN, MOST_PIECES);
  const rest = text.slice(marked.join("").length);
  return marked
    .map((piece, index) => ({ text: visible(piece), isEscape: index % 2 === 1 }))
    .concat({ text: visible(rest), isEscape: false })
    .filter((piece) => piece.text !== "");
}

/** @param {string} text */
export function visible(text) {
  return text.replace(HIDDEN, (run) => Array.from(run, escaped).join(""));
}

/** @param {string} character */
function escaped(character) {
  return `\\u{${(character.codePointAt(0) ?? 0).toString(16)}}`;
}
