import asyncio
import os
import tempfile
from pathlib import Path

import pytest
from harness import served

import mirrornet

# MetaGPT reads its configuration when it is imported, and writes its logs beside that.
ROOT = tempfile.TemporaryDirectory()
os.environ["METAGPT_PROJECT_ROOT"] = ROOT.name
Path(ROOT.name, "config").mkdir()
Path(ROOT.name, "config/config2.yaml").write_text("llm:\n  model: unused\n  api_key: unused\n")

from metagpt.environment import Environment  # noqa: E402
from metagpt.schema import Message  # noqa: E402
from metagpt.team import Team  # noqa: E402
from servers.metagpt_roles import Review, Write, role, writer  # noqa: E402

from mirrornet.adapters.metagpt import RemoteRole, _dump, _load  # noqa: E402


@pytest.fixture(scope="module")
def bob():
    with served("metagpt_roles") as bob:
        yield bob


async def project(writer):
    team = Team()
    team.hire([writer, role("reviewer", Review, Write)])
    history = await team.run(n_round=10, idea="a parser")
    assert team.env.is_idle
    return history


async def ask(writer, idea):
    env = Environment()
    env.add_role(writer)
    env.publish_message(Message(idea))
    await env.run()


async def test_team_says_the_same_with_a_remote_role_as_with_a_local_one(alice):
    remote = await project(RemoteRole(alice, "bob/writer"))
    assert remote == await project(writer())
    assert "reviewed wrote a parser {'File list': ['main.py']}" in remote


async def test_remote_role_cannot_speak_as_another(alice):
    said = await RemoteRole(alice, "bob/writer").run("forge")
    assert (said.content, said.role, said.sent_from) == ("Approved.", "writer", "writer")


def test_instruct_content_is_neither_imported_nor_evaluated(tmp_path):
    witness = tmp_path / "evaluated"
    recipe = {"class": "X", "mapping": {"x": f"open({str(witness)!r}, 'w')"}, "value": {}}
    described = {"type": "X", "fields": recipe, **recipe}
    message = _load({**_dump(Message("hi")), "instruct_content": described}, {})
    assert message.instruct_content.model_dump() == recipe
    assert not witness.exists()


async def test_remote_error_and_refusal_are_raised_by_the_environment(alice, eve):
    with pytest.raises(mirrornet.RequestFailed, match="the pen is dry"):
        await ask(RemoteRole(alice, "bob/writer"), "fail")
    with pytest.raises(mirrornet.Rejected, match="allow list"):
        await ask(RemoteRole(eve, "bob/writer"), "a parser")


async def test_lost_quorum_is_raised_and_the_messages_are_kept(cut_off):
    remote = RemoteRole(cut_off, "bob/writer", timeout=0.2)
    with pytest.raises(mirrornet.NoQuorum):
        await ask(remote, "a parser")
    assert not remote.is_idle


async def test_cancelling_the_round_stops_the_remote_action(alice, bob):
    run = asyncio.create_task(ask(RemoteRole(alice, "bob/writer"), "hang"))
    await bob.says("the writer hangs")
    run.cancel()
    await bob.says("the writer was cancelled")
