/** Listens to abort signals. */

/** Many calls may share a signal, and Node warns of one that has more than ten listeners. */
const callbacks = new WeakMap<AbortSignal, Set<() => void>>();

/** Calls `callback` once `signal` is aborted, even if that is now. The result undoes this. */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): () => void {
  if (signal?.aborted) callback();
  if (signal === undefined || signal.aborted) return () => undefined;
  const all = callbacks.get(signal) ?? new Set();
  callbacks.set(signal, all.add(callback));
  signal.addEventListener("abort", callAll, { once: true });
  return () => {
    all.delete(callback);
    if (all.size === 0) signal.removeEventListener("abort", callAll);
  };
}

function callAll(this: AbortSignal): void {
  for (const callback of callbacks.get(this) ?? []) callback();
}

const LEFT = Symbol("the loop was left");

/**
 * An iterator over a generator that waits with the signal which it is given. A plain generator's
 * `return` would queue behind a `next` that is waiting, and this one ends that wait.
 */
export function interruptible<T>(
  generate: (signal: AbortSignal) => AsyncGenerator<T, void>,
  signal: AbortSignal | undefined,
): AsyncIterableIterator<T, void> & { return(): Promise<IteratorResult<T, void>> } {
  const stopping = new AbortController();
  async function* untilLeft(): AsyncGenerator<T, void> {
    const forget = onAbort(signal, () => stopping.abort(signal?.reason));
    try {
      yield* generate(stopping.signal);
    } catch (error) {
      if (error !== LEFT) throw error;
    } finally {
      forget();
    }
  }
  const items = untilLeft();
  return {
    next: () => items.next(),
    return() {
      stopping.abort(LEFT);
      return items.return();
    },
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}
