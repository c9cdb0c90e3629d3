"""Has the installed wheel and npm package call and stream to each other while two relays tamper."""

import asyncio
from pathlib import Path

import mirrornet

LARGE = 2**64 + 1


async def add_one(message):
    return {"n": message.payload["n"] + 1, "for": message.headers["tenant"]}


async def count(message):
    for n in range(200):
        yield message.payload + n


async def converse(topology, peer):
    async with mirrornet.connect(topology, name="python", timeout=60) as agent:
        serving = asyncio.gather(agent.serve("next", add_one), agent.serve("count", count))
        reply = await agent.request("node/next", {"n": LARGE}, headers={"tenant": "b"})
        assert reply.payload == {"n": LARGE + 1, "for": "b"}, reply.payload
        chunks = [chunk.payload async for chunk in agent.stream("node/count", LARGE)]
        assert chunks == list(range(LARGE, LARGE + 200)), chunks
        await agent.send("node", "done")
        assert await peer.wait() == 0
    await serving


async def main():
    async with mirrornet.testing.network(["python", "node"]) as net:
        net.compromise("r1", "r2")
        program = Path(__file__).with_suffix(".mjs")
        peer = await asyncio.create_subprocess_exec("node", program, net.topology)
        try:
            await asyncio.wait_for(converse(net.topology, peer), 120)
        finally:
            if peer.returncode is None:
                peer.kill()
        fired = net.fired()
    assert fired["r1"] > 0 and fired["r2"] > 0, fired
    print(f"Python and Node called and streamed to each other, with these hostile acts: {fired}")


asyncio.run(main())
