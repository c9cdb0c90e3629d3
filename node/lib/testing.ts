/// <reference lib="esnext.disposable" preserve="true" />
/** Real relays on this machine, for tests that want to see what an attack or a crash does. */

import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { ConfigError } from "./errors.js";
import { type Reservation, reserveAddress } from "./ports.js";
import { mirror, RelayProcess } from "./subprocess.js";

export { command } from "./subprocess.js";

export interface NetworkOptions {
  /** How many there are. The default is 5. */
  relays?: number;
  /** The default is `sealed`. */
  protection?: "quorum" | "signed" | "sealed";
  /** The topology's table of that name, such as `{ grace: "200ms" }`. */
  limits?: Record<string, string | number>;
  /** Lines of TOML for agents' entries, such as `{ bob: 'tier = "supervisor"' }`. */
  rules?: Record<string, string>;
  /** Such as `{ events: { subscribers: ["bob"] }, news: {} }`. */
  topics?: Record<string, { publishers?: string[]; subscribers?: string[] }>;
}

/** `mirror adversary --help` lists the attacks, the forgeries, and what `options` can add. */
export interface Compromise {
  /** The default is `tamper`. */
  attack?: string;
  forgery?: string;
  /** The one agent to attack. */
  victim?: string;
  options?: readonly string[];
}

/** Starts a network. Closing or disposing of it leaves no process or file behind. */
export async function network(
  agents: readonly string[] = ["alice", "bob"],
  options: NetworkOptions = {},
): Promise<Network> {
  const directory = await mkdtemp(join(tmpdir(), "mirrornet-"));
  const made = new Network(directory, agents, options.relays ?? 5);
  try {
    await made.create(options);
  } catch (error) {
    await made.close();
    throw error;
  }
  return made;
}

/** Relays `r1`, `r2`, ..., each a process, and keys for some agents, which reconnect by themselves. */
export class Network implements AsyncDisposable {
  /** The temporary directory, which has the keys, the state and the relays' logs. */
  readonly directory: string;
  /** The file to connect with, from any process. */
  readonly topology: string;
  readonly agents: readonly string[];
  readonly relays: readonly string[];
  readonly #running = new Set<RelayProcess>();
  readonly #reservations: Reservation[] = [];

  /** @internal */
  constructor(directory: string, agents: readonly string[], relays: number) {
    this.directory = directory;
    this.topology = join(directory, "topology.toml");
    this.agents = agents;
    this.relays = Array.from({ length: relays }, (_, index) => `r${index + 1}`);
  }

  /** Replaces relays with ones that collude in an attack. */
  async compromise(relays: readonly string[], compromise: Compromise = {}): Promise<void> {
    const { attack = "tamper", forgery, victim, options = [] } = compromise;
    const flags = [`--attack=${attack}`, ...options];
    if (forgery) flags.push(`--forgery=${forgery}`);
    if (victim) flags.push(`--victim=${victim}`);
    // The command checks its flags before it prints its help, and so before any relay stops.
    await mirror("adversary", "--as=r1", ...flags, "--help");
    await this.kill(...relays);
    await this.#start(relays, flags);
  }

  /** Ends relays without warning, as a crash does. What they had synced stays on disk. */
  async kill(...relays: string[]): Promise<void> {
    if (relays.length === 0 || !relays.every((relay) => this.relays.includes(relay))) {
      throw new ConfigError(`name some of the relays ${this.relays.join(", ")}`);
    }
    for (const running of [...this.#running]) {
      const others = running.relays.filter((relay) => !relays.includes(relay));
      if (others.length === running.relays.length) continue;
      this.#running.delete(running);
      await running.kill();
      // Colluders share a process, so those that were not named start again.
      if (others.length > 0) await this.#start(others, running.attack);
    }
  }

  /** Starts relays again, honest, whether they were running, killed or compromised. */
  async restart(...relays: string[]): Promise<void> {
    await this.kill(...relays);
    await Promise.all([...new Set(relays)].map((relay) => this.#start([relay], [])));
  }

  /**
   * Ends every compromise, and gives how many hostile acts each relay carried out. The relays come
   * back honest. A test of a defence should check that its attack took place.
   */
  async fired(): Promise<Record<string, number>> {
    const acts: Record<string, number> = {};
    for (const running of [...this.#running].filter(({ attack }) => attack.length > 0)) {
      Object.assign(acts, await running.report());
      await this.restart(...running.relays);
    }
    return acts;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#running].map((running) => running.kill()));
    this.#running.clear();
    for (const reservation of this.#reservations.splice(0)) reservation.release();
    await rm(this.directory, { recursive: true, force: true, maxRetries: 3 });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  async create({ protection = "sealed", limits, rules, topics }: NetworkOptions): Promise<void> {
    const flags = [`--relays=${this.relays.length}`, `--agents=${this.agents.join()}`];
    await mirror("init", this.directory, ...flags, `--protection=${protection}`);
    let text = await readFile(this.topology, "utf8");
    for (const [line] of text.matchAll(/^address = .*/gm)) {
      const reservation = await reserveAddress();
      this.#reservations.push(reservation);
      text = text.replace(line, `address = "${reservation.address}"`);
    }
    for (const [agent, lines] of Object.entries(rules ?? {})) {
      if (!this.agents.includes(agent)) {
        throw new ConfigError(`there are rules for ${agent}, which is not among the agents`);
      }
      // After its key, so that the rules can end in tables such as [agent.quarantine].
      const end = text.indexOf(
        "\n",
        text.indexOf("\nkey = ", text.indexOf(`name = "${agent}"`)) + 1,
      );
      text = `${text.slice(0, end)}\n${lines}${text.slice(end)}`;
    }
    if (limits) text += table("[limits]", limits);
    for (const [name, keys] of Object.entries(topics ?? {})) {
      text += table("[[topic]]", { name, ...keys });
    }
    await writeFile(this.topology, text);
    await this.restart(...this.relays);
  }

  async #start(relays: readonly string[], attack: readonly string[]): Promise<void> {
    const log = join(this.directory, `${relays.join("-")}.log`);
    const started = new RelayProcess(relays, attack, this.topology, log);
    this.#running.add(started);
    await started.listening;
  }
}

function table(heading: string, keys: object): string {
  const lines = Object.entries(keys).map(([key, value]) => `${key} = ${JSON.stringify(value)}\n`);
  return `\n${heading}\n${lines.join("")}`;
}
