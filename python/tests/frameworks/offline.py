"""Importing this turns the frameworks' telemetry off, and refuses any host but loopback."""

import os
import sys

LOOPBACK = {"127.0.0.1", "::1", "localhost", None}
# A library may swallow the refusal, so the tests look here too.
dialled = []


def refuse_other_hosts(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in LOOPBACK:
        dialled.append(host)
        print(f"DIALLED {host}", file=sys.stderr, flush=True)
        raise ConnectionRefusedError(f"a test dialled {host}")


for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]
for name in ["LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2", "LANGFUSE_ENABLED", "TRACEROOT_ENABLED"]:
    os.environ[name] = "false"
os.environ["OTEL_SDK_DISABLED"] = "true"
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
os.environ.pop("AGENTOPS_API_KEY", None)
sys.addaudithook(refuse_other_hosts)
