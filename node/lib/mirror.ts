#!/usr/bin/env node
/** The `mirror` command. */

import { addon } from "./native.js";

// Node has handlers of its own for these. Taking a last listener away restores the system's default.
for (const signal of ["SIGINT", "SIGTERM", "SIGXFSZ"]) {
  const listener = (): void => undefined;
  process.on(signal, listener).off(signal, listener);
}
process.exit(addon.runCommandLine(["mirror", ...process.argv.slice(2)]));
