/** The console's tests, in one process so that they share a browser and a network. */

import "./guards.js";
import "./mail.js";
import "./queues.js";
import "./safety.js";
import "./demo.js";
