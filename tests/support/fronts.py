"""One turn through each front end, behind one signature."""

from langchain.agents import create_agent
from langchain_core.runnables import ConfigurableFieldSpec
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

import chatkeep


def parent_of(child, checkpointer=None, state=MessagesState, store=None, **options):
    builder = StateGraph(state, **options).add_node("chat", child).add_edge(START, "chat")
    return builder.compile(checkpointer, store=store)


class Front:
    """`say` and `asay` take the input and the ids, and return the reply's text."""

    def __init__(self, kind, model, storage, **settings):
        self.kind, self.model = kind, model
        if kind in ("graph", "subgraph"):
            self.runnable = chatkeep.create_graph(model, **storage, **settings)
            self.memory = self.runnable.memory
        else:
            self.memory = chatkeep.Memory(**storage, memory_model=model, **settings)
        match kind:
            case "subgraph":
                self.runnable = parent_of(self.runnable, InMemorySaver())
            case "drop-in":
                self.runnable = chatkeep.with_history(
                    model, self._history, history_factory_config=_IDS
                )
            case "middleware" | "middleware+ours" | "middleware+host":
                saver = {"ours": self.memory.checkpointer, "host": InMemorySaver()}
                self.runnable = create_agent(
                    model,
                    middleware=[self.memory.middleware()],
                    checkpointer=saver.get(kind.partition("+")[2]),
                )

    def _history(self, thread_id, user_id):
        return self.memory.chat_history(thread_id, user_id or None)

    def _call(self, text, thread_id, user_id, **more):
        config = {"configurable": {"thread_id": thread_id, "user_id": user_id or "", **more}}
        return (text if self.kind == "drop-in" else {"messages": [text] if text else []}), config

    def _text(self, output):
        return (output if self.kind == "drop-in" else output["messages"][-1]).text

    def say(self, text, thread_id="t", user_id=None, **more):
        if self.kind != "turn":
            return self._text(self.runnable.invoke(*self._call(text, thread_id, user_id, **more)))
        with self.memory.turn(thread_id, user_id, **more) as turn:
            reply = self.model.invoke(turn.request(text))
            turn.commit([text, reply] if text else reply)
        return reply.text

    async def asay(self, text, thread_id="t", user_id=None):
        if self.kind != "turn":
            return self._text(await self.runnable.ainvoke(*self._call(text, thread_id, user_id)))
        async with self.memory.turn(thread_id, user_id) as turn:
            reply = await self.model.ainvoke(await turn.arequest([text]))
            await turn.acommit([text, reply])
        return reply.text


_IDS = [ConfigurableFieldSpec(name, str) for name in ("thread_id", "user_id")]
KINDS = ["graph", "subgraph", "drop-in", "turn", "middleware", "middleware+ours", "middleware+host"]
