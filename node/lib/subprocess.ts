/** Runs this package's `mirror` for a test network. */

import { type ChildProcessWithoutNullStreams, execFile, spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import type { Socket } from "node:net";
import { fileURLToPath } from "node:url";

import { ConfigError, MirrorError } from "./errors.js";

/** Milliseconds to wait for something that takes a fraction of a second on an idle machine. */
const TIMEOUT = 60_000;

/** The start of a command line that runs this package's `mirror`, whatever is on the PATH. */
export function command(): [string, string] {
  return [process.execPath, beside("mirror.js")];
}

export function mirror(...args: string[]): Promise<void> {
  const [node, script] = command();
  return new Promise((resolve, reject) => {
    execFile(node, [script, ...args], { env: environment(), timeout: TIMEOUT }, (error, _, log) => {
      if (error) reject(new ConfigError(log.trim() || error.message));
      else resolve();
    });
  });
}

/** One honest relay, or some that collude. Once it listens, it does not keep Node alive. */
export class RelayProcess {
  readonly listening: Promise<void>;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #ended: Promise<number | null>;
  #output = "";

  /** `attack` has the adversary's options, or none for an honest relay. */
  constructor(
    readonly relays: readonly string[],
    readonly attack: readonly string[],
    topology: string,
    logFile: string,
  ) {
    const role = attack.length > 0 ? "adversary" : "relay";
    const args = [role, `--topology=${topology}`, `--as=${relays.join()}`, ...attack];
    // A Ctrl-C is for the test, whose agents may still have things to tell the relays.
    const options = { env: environment(), detached: true };
    this.#child = spawn(process.execPath, [beside("exit-with-parent.js"), ...args], options);
    this.#ended = new Promise((resolve) => this.#child.on("close", resolve).on("error", resolve));
    this.#child.stdout.on("data", (data: Buffer) => (this.#output += data.toString()));
    this.#child.stderr.on("data", (data: Buffer) => appendFileSync(logFile, data));
    this.listening = this.#waitUntilListening();
  }

  async kill(): Promise<void> {
    await this.#end("SIGKILL");
  }

  /** Stops an adversary, and gives how many hostile acts each of its relays carried out. */
  async report(): Promise<Record<string, number>> {
    if ((await this.#end("SIGTERM")) !== 0) throw new MirrorError("the adversary failed");
    return (JSON.parse(this.#output) as { fired: Record<string, number> }).fired;
  }

  #end(signal: NodeJS.Signals): Promise<number | null> {
    this.#keepAlive("ref");
    this.#child.kill(signal);
    return this.#ended;
  }

  #waitUntilListening(): Promise<void> {
    return new Promise((resolve, reject) => {
      let log = "";
      const timer = setTimeout(() => this.#child.kill("SIGKILL"), TIMEOUT).unref();
      const read = (data: Buffer): void => {
        log += data.toString();
        if (!this.relays.every((relay) => log.includes(`${relay} is listening on`))) return;
        clearTimeout(timer);
        this.#child.stderr.off("data", read);
        this.#keepAlive("unref");
        resolve();
      };
      this.#child.stderr.on("data", read);
      void this.#ended.then(() => {
        reject(new ConfigError(`${this.relays.join(", ")} did not start:\n${log.trim()}`));
      });
    });
  }

  #keepAlive(method: "ref" | "unref"): void {
    this.#child[method]();
    for (const pipe of this.#child.stdio) (pipe as Socket)[method]();
  }
}

function beside(script: string): string {
  return fileURLToPath(new URL(script, import.meta.url));
}

/** Settings such as MIRROR_PIN are meant for some real network, and NODE_OPTIONS for the test. */
function environment(): NodeJS.ProcessEnv {
  const entries = Object.entries(process.env);
  return Object.fromEntries(entries.filter(([name]) => !/^MIRROR_|^NODE_OPTIONS$/.test(name)));
}
