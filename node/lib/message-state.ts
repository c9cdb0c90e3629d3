/** What the application has seen of a message, which decides how an attempt at it ends. */

import { run } from "./calls.js";
import { addon, type Delivery } from "./native.js";

export class MessageState {
  wasRead = false;
  /** Few handlers ask for the signal, so it is made, and the message watched, only for those. */
  #cancel: AbortController | undefined;
  #watch: AbortController | undefined;
  #isOver = false;

  constructor(
    readonly delivery: Delivery,
    private readonly isInAttempt: boolean,
  ) {}

  /** Whether the application has been told to stop, and so may have left its work undone. */
  get wasAborted(): boolean {
    return this.#cancel?.signal.aborted ?? false;
  }

  signal(): AbortSignal {
    if (this.#cancel) return this.#cancel.signal;
    const cancel = (this.#cancel = new AbortController());
    if (addon.isCancelled(this.delivery)) {
      cancel.abort();
    } else if (!this.#isOver) {
      this.#abortWhenCancelled(cancel);
    }
    return cancel.signal;
  }

  /** A handler may go on after it has settled its message, and can still be cancelled. */
  settled(): void {
    if (!this.isInAttempt) this.end();
  }

  /** Stops watching the message. */
  end(): void {
    this.#isOver = true;
    this.#watch?.abort();
    // A generator can be closed before the watch has had its turn.
    if (this.#cancel && addon.isCancelled(this.delivery)) this.#cancel.abort();
  }

  #abortWhenCancelled(cancel: AbortController): void {
    const cancelled = addon.cancelled(this.delivery);
    if (cancelled === null) return;
    this.#watch = new AbortController();
    run(cancelled, this.#watch.signal, "background").then(
      () => cancel.abort(),
      () => undefined,
    );
  }
}
