/** Runs the `mirror` command until the parent process dies. */

import { addon } from "./native.js";

addon.exitWithParent();
await import("./mirror.js");
