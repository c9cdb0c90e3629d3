"""`metrics=`, in both forms of `connect`."""

import asyncio
import http.client

import pytest

import mirrornet


def get(agent, path):
    connection = http.client.HTTPConnection(*agent.metrics_address(), timeout=120)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


async def test_an_agent_serves_what_it_has_sent(net, box, bob):
    async with mirrornet.connect(net.topology, name="alice", metrics=0) as alice:
        await alice.send(f"bob/{box}", "hello")
        _, page = await asyncio.to_thread(get, alice, "/metrics")
    assert 'mirror_agent_messages_sent_total{node="alice",outcome="stored"} 1\n' in page
    assert bob.metrics_address() is None


def test_a_blocking_agent_is_ready_and_keeps_its_port_to_itself(net):
    def connect(metrics):
        return mirrornet.blocking.connect(net.topology, name="alice", metrics=metrics)

    with connect("127.0.0.1:0") as alice:
        assert get(alice, "/readyz") == (200, "ok\n")
        with pytest.raises(mirrornet.ConfigError, match="cannot serve metrics on TCP"):
            connect(alice.metrics_address()[1])
    for bad in ["", -1, True, "http://127.0.0.1:9464/metrics"]:
        with pytest.raises(mirrornet.ConfigError, match="is no address for metrics"):
            connect(bad)
