/** The inboxes that one agent has open. A second consumer of an address would only stand by. */

import { run } from "./calls.js";
import { ConfigError } from "./errors.js";
import type { Agent, Inbox } from "./native.js";
import type { ConsumerOptions } from "./types.js";

const OPTIONS = ["shared", "attempts", "drain", "maxAge", "minTier", "context"] as const;

export interface OpenInbox {
  readonly native: Inbox;
  readonly options: ConsumerOptions;
  close(): Promise<void>;
}

export class OpenInboxes {
  readonly #byName = new Map<string | null, OpenInbox>();

  constructor(private readonly agent: Agent) {}

  /** The inbox of that name, which starts to open unless it is open already. */
  get(name: string | null, options: ConsumerOptions): OpenInbox {
    const open = this.#byName.get(name);
    if (open === undefined || open.native.hasFailed()) return this.#open(name, options);
    const own = { ...open.options, shared: open.options.shared ?? false };
    const other = OPTIONS.find((it) => options[it] !== undefined && options[it] !== own[it]);
    if (other) throw new ConfigError(`this inbox is open with another value of ${other}`);
    return open;
  }

  #open(name: string | null, options: ConsumerOptions): OpenInbox {
    const native = this.agent.inbox(name, options);
    const close = (): Promise<void> => {
      if (this.#byName.get(name) === open) this.#byName.delete(name);
      return run(native.close());
    };
    const open = { native, options: { ...options }, close };
    this.#byName.set(name, open);
    return open;
  }
}
