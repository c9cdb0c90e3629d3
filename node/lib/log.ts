/** Where warnings and errors go. */

let logger = (line: string): void => console.warn("mirrornet: %s", line);

/** Has `log` take the warnings and errors that would go to `console.warn`. */
export function setLogger(log: (line: string) => void): void {
  logger = log;
}

/** An error may quote a sender, whose text must not drive a terminal. */
export function log(line: string): void {
  logger(line.replace(/(?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, escaped));
}

function escaped(character: string): string {
  return `\\u{${(character.codePointAt(0) ?? 0).toString(16)}}`;
}
