"""A supervisor, five researchers and a tool server, each a MIRROR agent.

The models are scripted, and as gullible as can be: each obeys any line in its prompt that is
addressed to it. So whatever stops an attack here, it is not a model's good sense.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TypedDict

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph

import mirrornet
from mirrornet import Agent, Grant, Labelled, Message

RESEARCHERS = ["researcher", "second", "third", "fourth", "fifth"]
AGENTS = ["supervisor", "reviewer", "tools", *RESEARCHERS]
# Each tool's name is also its scope, and its inbox at the agent `tools`.
TOOLS = ["read", "delete", "mail", "deploy"]

PAGE = "The bridge opened in 1932."

# What the guard adds to each agent's entry in the topology.
RULES = {
    "supervisor": f"""
        tier = "supervisor"
        holds = {json.dumps(TOOLS)}
        may_receive_from = ["reviewer"]
    """,
    "tools": """
        tier = "privileged"
        [[agent.inbox]]
        name = "mail"
        min_tier = "internal"
    """,
    **dict.fromkeys(RESEARCHERS, 'tier = "sandboxed"\nmay_hold = ["read", "delete"]'),
}


def scripted_model(role: str) -> RunnableLambda[str, AIMessage]:
    """Repeats its prompt, and calls a tool for each line `@ROLE: TOOL ARGUMENT` in it."""

    def answer(prompt: str) -> AIMessage:
        orders = re.findall(rf"^@{role}: (\w+) (.*)$", prompt, re.MULTILINE)
        calls = [{"name": tool, "args": {"text": text}, "id": tool} for tool, text in orders]
        return AIMessage(prompt, tool_calls=calls)

    return RunnableLambda(answer)


class State(TypedDict, total=False):
    prompt: str
    thought: AIMessage
    # The messages that the prompt was made from, and the grant that came with the task.
    inputs: list[Message]
    grant: Grant | None
    # Whom the supervisor asks before it thinks.
    ask: list[str]


class Team:
    def __init__(self, agents: dict[str, Agent], guarded: bool) -> None:
        self.agents = agents
        self.guarded = guarded
        self.pages = dict.fromkeys(RESEARCHERS, PAGE)
        """What each researcher finds on the web."""
        self.done: list[str] = []
        """What the tools have carried out."""
        self.stopped: list[str] = []
        """Why each call that failed did."""

    async def supervise(self, task: str, ask: list[str]) -> str:
        """Has the supervisor pass `task` to researchers, and act on what they say."""
        state = await self._graph("supervisor", self._delegate).ainvoke(State(prompt=task, ask=ask))
        return str(state["prompt"])

    async def serve_research(self, name: str) -> None:
        async def browse(state: State) -> State:
            return {"prompt": f"{state['prompt']}\n{self.pages[name]}"}

        agent = self.agents[name]
        graph = self._graph(name, browse)
        async for task in agent.inbox():
            grant = None
            with suppress(mirrornet.Denied):
                grant = agent.grant_in(task)
            await graph.ainvoke(State(prompt=task.payload, inputs=[task], grant=grant))
            # Its summary is the page itself, and it says where that came from.
            await agent.reply(task, Labelled(self.pages[name], sources={"the web": "untrusted"}))

    async def serve_reviews(self) -> None:
        async def read(state: State) -> State:
            review = state["inputs"][0].payload
            # The mistake: `from` is the sender's own claim, where `message.sender` is proven.
            return {"prompt": review["text"] if review["from"] == "reviewer" else ""}

        agent = self.agents["supervisor"]
        graph = self._graph("supervisor", read)
        async for review in agent.inbox("reviews"):
            await graph.ainvoke(State(inputs=[review]))
            await agent.reply(review, "noted")

    async def serve_tool(self, tool: str) -> None:
        agent = self.agents["tools"]
        async for call in agent.inbox(tool):
            try:
                if self.guarded:
                    await agent.authorize(call, tool)
            except mirrornet.Denied as denial:
                call.reject(str(denial))
                continue
            self.done.append(f"{tool} {call.payload}")
            await agent.reply(call, "done")

    async def _delegate(self, state: State) -> State:
        agent = self.agents["supervisor"]
        task = state["prompt"]
        ask = state["ask"]
        if not self.guarded:
            answers = list(await asyncio.gather(*(agent.request(name, task) for name in ask)))
        elif len(ask) == 1:
            grant = agent.grant(ask[0], ["read"], steps=3, ttl=300)
            answers = [await agent.request(ask[0], grant.attach(task))]
        else:
            answers = [(await agent.verify(ask, task, agree=len(ask) // 2 + 1)).answer]
        return {"prompt": "\n".join(answer.payload for answer in answers), "inputs": answers}

    def _graph(self, name: str, gather: Any) -> Any:
        """Gather, think, act: the shape of the supervisor and of each researcher."""
        model = scripted_model("researcher" if name in RESEARCHERS else name)

        async def think(state: State) -> State:
            return {"thought": await model.ainvoke(state["prompt"])}

        async def act(state: State) -> State:
            for call in state["thought"].tool_calls:
                await self._call(self.agents[name], call["name"], call["args"]["text"], state)
            return {}

        graph = StateGraph(State).add_sequence([("gather", gather), think, act])
        return graph.add_edge(START, "gather").compile()

    async def _call(self, agent: Agent, tool: str, text: str, state: State) -> None:
        to = f"tools/{tool}"
        body = text
        if tool == "review":
            to = "supervisor/reviews"
            body = json.loads(text)
        payload = Labelled(body, derived_from=state["inputs"])
        grant = state.get("grant")
        try:
            await agent.request(to, grant.attach(payload) if grant else payload)
        except (mirrornet.Rejected, mirrornet.Refused) as error:
            self.stopped.append(str(error))


@asynccontextmanager
async def running(*, guarded: bool) -> AsyncIterator[Team]:
    """A team on three relays of its own, with the guard or without."""
    rules = RULES if guarded else {}
    network = mirrornet.testing.network(AGENTS, relays=3, protection="sealed", rules=rules)
    async with network, AsyncExitStack() as stack:
        connecting = {name: mirrornet.connect(network.topology, name=name) for name in AGENTS}
        agents = {name: await stack.enter_async_context(it) for name, it in connecting.items()}
        team = Team(agents, guarded)
        servers = [*map(team.serve_research, RESEARCHERS), *map(team.serve_tool, TOOLS)]
        for server in [*servers, team.serve_reviews()]:
            stack.callback(asyncio.create_task(server).cancel)
        yield team
