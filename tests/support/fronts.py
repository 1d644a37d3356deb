"""One turn through each front end and kind of checkpointer, behind one signature."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.runnables import ConfigurableFieldSpec
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

import chatkeep

# After a plus stands the checkpointer: `memory.checkpointer`, or one of the app's own.
HOSTS = [
    f"{host}{saver}"
    for host in ("subgraph", "middleware", "deep")
    for saver in ("", "+ours", "+own")
]
KINDS = ["graph", "graph+own", "drop-in", "turn", *HOSTS]
TAKE_COPIES = [kind for kind in KINDS if kind != "drop-in"]
RUN_TOOLS = ["graph", "graph+own", *HOSTS]
every_front = pytest.mark.parametrize("kind", KINDS)

_IDS = [ConfigurableFieldSpec(name, str) for name in ("thread_id", "user_id")]
_DEEP_TOOLS = 3750  # The tokens of a deep agent's own tools.


def parent_of(child, checkpointer=None, state=MessagesState, store=None, **options):
    builder = StateGraph(state, **options).add_node("chat", child).add_edge(START, "chat")
    return builder.compile(checkpointer, store=store)


class Front:
    """`say` and `asay` take the input and the ids, and return the reply."""

    def __init__(self, kind, model, storage, budget=2000, tools=(), own_saver=None, **settings):
        self.kind, _, saver = kind.partition("+")
        self.model, own_saver = model, own_saver or InMemorySaver()
        self.budget = budget + _DEEP_TOOLS if self.kind == "deep" else budget
        settings |= {"budget": self.budget, **storage}
        if self.kind in ("graph", "subgraph"):
            if kind == "graph+own":
                settings = {"db": ":memory:", **settings, "checkpointer": own_saver}
                settings.setdefault("background", "db" in storage)
            self.runnable = chatkeep.create_graph(model, tools=tools, **settings)
            self.memory = self.runnable.memory
        else:
            self.memory = chatkeep.Memory(**{"memory_model": model, **settings})
        checkpointer = {"ours": self.memory.checkpointer, "own": own_saver}.get(saver)
        if self.kind == "subgraph":
            self.runnable = parent_of(self.runnable, checkpointer)
        elif self.kind == "drop-in":
            self.runnable = chatkeep.with_history(model, self._history, history_factory_config=_IDS)
        elif create := {"middleware": create_agent, "deep": create_deep_agent}.get(self.kind):
            ours = [self.memory.middleware()]
            self.runnable = create(model, list(tools), middleware=ours, checkpointer=checkpointer)

    def _history(self, thread_id, user_id):
        return self.memory.chat_history(thread_id, user_id or None)

    def _call(self, said, thread_id, user_id, **more):
        config = {"configurable": {"thread_id": thread_id, "user_id": user_id or "", **more}}
        return (said if self.kind == "drop-in" else {"messages": _listed(said)}), config

    def _reply(self, output):
        return output if self.kind == "drop-in" else output["messages"][-1]

    def say(self, said, thread_id="t", user_id=None, **more):
        if self.kind != "turn":
            return self._reply(self.runnable.invoke(*self._call(said, thread_id, user_id, **more)))
        with self.memory.turn(thread_id, user_id, **more) as turn:
            reply = self.model.invoke(turn.request(said))
            turn.commit([*_listed(said), reply])
        return reply

    async def asay(self, said, thread_id="t", user_id=None):
        if self.kind != "turn":
            return self._reply(await self.runnable.ainvoke(*self._call(said, thread_id, user_id)))
        async with self.memory.turn(thread_id, user_id) as turn:
            reply = await self.model.ainvoke(await turn.arequest(said))
            await turn.acommit([*_listed(said), reply])
        return reply

    def stream(self, said, method="stream"):
        """Chunks, each of which `token_in` reads."""
        options = {"stream_mode": "messages", "subgraphs": True} if self.kind != "drop-in" else {}
        return getattr(self.runnable, method)(*self._call(said, "t", None), **options)

    def token_in(self, chunk):
        return chunk if self.kind == "drop-in" else chunk[1][0]


def _listed(said):
    return said if isinstance(said, list) else [said] if said else []
