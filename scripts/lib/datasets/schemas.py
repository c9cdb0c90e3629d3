"""Holds contracts to the JSON Schema Test Suite, with one contract for each of its schemas."""

import json
from pathlib import Path
from subprocess import PIPE
from typing import Any

from lib.network import RECV, RELAYS, SEND, Network, network
from lib.script import TIMEOUT, require

# Where the suite serves the schemas that its tests fetch. Nothing listens there in this check.
REMOTE = "localhost:1234"


def measure(mirror: Path, data: Path) -> None:
    files = sorted((data / "json-schema").glob("*.json"))
    groups = [group for file in files for group in json.loads(file.read_bytes())]
    # A last message that is always delivered shows that the others have been judged.
    groups.append({"description": "the end", "schema": True, "tests": []})
    with network(mirror) as net:
        pinned = pin(net, groups)
        net.relays(RELAYS)
        for kind, group in pinned.items():
            values = [test["data"] for test in group["tests"]] or [None]
            lines = "".join(f"{json.dumps(value)}\n" for value in values)
            net.output(*SEND, "--lines", "--format", "json", "--kind", kind, data=lines.encode())
        verdicts = judge(net, last_kind=list(pinned)[-1])
    passed = 0
    for kind, group in list(pinned.items())[:-1]:
        expected = ["pass" if test["valid"] else "reject" for test in group["tests"]]
        require(verdicts.get(kind) == expected, f"{group['description']}: {verdicts.get(kind)}")
        passed += len(expected)
    total = sum(len(group["tests"]) for group in groups)
    print(
        f"Contracts passed {passed:,} of {total:,} JSON Schema tests. The other {total - passed} "
        "need a schema to be fetched, and theirs were refused."
    )


def pin(net: Network, groups: list[Any]) -> dict[str, Any]:
    """Gives bob a contract for each group whose schema is accepted, and returns those by kind."""
    pinned = {}
    contracts = []
    for number, group in enumerate(groups):
        path = net.directory / f"schema-{number}.json"
        path.write_text(json.dumps(group["schema"]), "utf-8")
        process = net.start(f"digest-{number}", "topology", "digest", str(path), stdout=PIPE)
        digest, _ = process.communicate(timeout=TIMEOUT)
        log = net.directory / f"digest-{number}.log"
        refusal = log.read_text("utf-8")
        log.unlink()
        if process.returncode != 0:
            require(REMOTE in refusal, f"{group['description']}: {refusal}")
            continue
        pinned[f"case-{number}/1"] = group
        fields = f'kind = "case-{number}", version = 1, schema = "{path.name}"'
        contracts.append(f"{{ {fields}, {digest.decode().strip()} }}")
    net.add_to_entry("bob", f"contract = [{', '.join(contracts)}]")
    return pinned


def judge(net: Network, last_kind: str) -> dict[str, list[str]]:
    """Bob's verdicts on each kind's messages, in the order in which they were sent."""
    bob = net.start("recv", *RECV, "--output", "json", "--timeout", f"{TIMEOUT}s", stdout=PIPE)
    kinds = (json.loads(line)["kind"] for line in bob.stdout or ())
    require(last_kind in kinds, "the last message did not arrive")
    log = (net.directory / "state/bob/audit.jsonl").read_text("utf-8")
    records = [json.loads(line) for line in log.splitlines()]
    verdicts: dict[str, list[str]] = {}
    for record in sorted(records, key=lambda record: int(record["id"].rpartition(":")[2])):
        verdicts.setdefault(record["kind"], []).append(record["verdict"])
    return verdicts
