import collections
import enum
import json
import math
import random

import pytest

import mirrornet


class Level(enum.IntEnum):
    HUGE = 2**80


@pytest.fixture
async def echo(alice, bob, box):
    async def echo(payload):
        await alice.send(f"bob/{box}", payload)
        return await bob.inbox(box).recv()

    return echo


@pytest.mark.parametrize(
    ("payload", "kind"),
    [
        ("", "text"),
        ('\ufeff{"not": "parsed"}\r\n\x00 e\u0301 \U0001f600', "text"),
        (b"", "bytes"),
        (bytes(range(256)), "bytes"),
        ({"id": 9007199254740993, "big": -(10**400), "nested": [None, True, 0.1, "\n"]}, "json"),
        ([], "json"),
        (None, "json"),
        (False, "json"),
        (2**64, "json"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_payload_comes_back_as_the_type_that_was_sent(echo, payload, kind):
    message = await echo(payload)
    assert (message.payload, type(message.payload)) == (payload, type(payload))
    assert message.format == kind


async def test_json_travels_in_canonical_form(echo):
    payload = collections.OrderedDict(b=(1.0, 1e21), a=Level.HUGE)
    assert (await echo(payload)).data == b'{"a":%d,"b":[1,1e+21]}' % 2**80


async def test_every_number_arrives_equal(echo):
    dice = random.Random(3)
    edges = [2.0**power for power in range(-1074, 1024)] + [10.0**power for power in range(309)]
    floats = [math.nextafter(edge, toward) for edge in edges for toward in (0, edge, math.inf)]
    floats += [1.7672256001234568e18, 0.0, *(2 ** dice.uniform(50, 72) for _ in range(1000))]
    ints = [2**power + step for power in (53, 63, 64, 70, 1024) for step in (-1, 0, 1)]
    numbers = [sign * number for number in floats + ints for sign in (1, -1)]
    assert (await echo(numbers)).payload == numbers
    assert (await echo(float(2**63))).payload == float(2**63)


async def test_buffers_are_bytes(echo):
    assert (await echo(bytearray(b"ab"))).payload == b"ab"
    assert (await echo(memoryview(b"abcd")[::2])).payload == b"ac"


async def test_random_json_survives(echo):
    dice = random.Random(1)

    def text():
        return "".join(chr(dice.choice([dice.randrange(0xD800), 0, 34, 92])) for _ in range(3))

    def value(depth):
        leaves = [text, lambda: dice.getrandbits(90) - 2**89, lambda: dice.random() ** 40]
        trees = [
            lambda: [value(depth - 1) for _ in range(4)],
            lambda: {text(): value(depth - 1) for _ in range(4)},
        ]
        return dice.choice(trees if depth else leaves)()

    payload = value(5)
    assert (await echo(payload)).payload == payload


async def test_a_message_of_several_rounds_arrives_whole(echo):
    payload = random.Random(2).randbytes(3 << 20)
    assert (await echo(payload)).payload == payload


async def test_json_is_nested_up_to_its_limit(echo):
    deepest = json.loads("[" * 128 + "]" * 128)
    assert (await echo(deepest)).payload == deepest
    with pytest.raises(mirrornet.BadPayload, match="more than 128 deep"):
        await echo([deepest])


def containing_itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("payload", "says"),
    [
        ({"scores": [1, float("nan")]}, "payload['scores'][1] is NaN"),
        (float("-inf"), "payload is -inf"),
        ({"by_id": {7: "x"}}, "payload['by_id'] has a key of type int"),
        ({"tags": {"a"}}, "payload['tags'] is of type set"),
        ([b"raw"], "payload[0] is of type bytes"),
        ("\udc80", "lone surrogate"),
        (containing_itself(), "contains itself"),
        ([10**5000], "more digits than Python reads"),
    ],
    ids=range(8),
)
async def test_what_json_cannot_hold_is_refused_with_its_place(alice, payload, says):
    with pytest.raises(mirrornet.BadPayload) as refusal:
        await alice.send("bob", payload)
    assert says in str(refusal.value)


async def test_a_payload_past_max_message_is_refused(alice):
    with pytest.raises(mirrornet.TooLarge, match="max_message"):
        await alice.send("bob", bytes(5 << 20))
