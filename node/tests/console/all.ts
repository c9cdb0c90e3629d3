/** The console's tests, in one process so that they share a browser and a network. */

import "./guards.js";
import "./mail.js";
import "./queues.js";
// This ends the shared network, so it comes last.
import "./faults.js";
