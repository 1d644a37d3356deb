"""Stores the turn and its checkpoint in one transaction, and frees the thread."""

from functools import partial

from langchain_core.messages import RemoveMessage
from langchain_core.runnables import RunnableConfig

from chatkeep.concurrency import in_thread
from chatkeep.nodes.run import run_of
from chatkeep.nodes.state import State, Update
from chatkeep.turn.inputs import is_reminder


def commit(state: State, config: RunnableConfig) -> Update:
    run, messages = run_of(config), state["messages"]
    report = state["request"].report if "request" in state else None
    if run.draft is None:
        stored = {m.id: m for m in run.turn.store(run.conversation(state), report).messages}
        run.turn.release()
        blanked = [stored[m.id] for m in messages if stored.get(m.id, m) is not m]
        # The parent has the messages that these repeat.
        repeats = [RemoveMessage(str(m.id)) for m in messages if is_reminder(m)]
        return {"messages": [*blanked, *repeats]}

    run.adopt_summary(state)
    metadata = run.metadata | {"step": config["metadata"]["langgraph_step"]}
    window = run.turn.store(messages, report, partial(run.draft.finish, metadata=metadata))
    run.draft.write_to_other_saver()
    run.turn.release()

    # The state follows what was stored: old turns leave it, and quotations are blanked.
    kept = {message.id: message for message in window.messages}
    changed = (m for m in messages if kept.get(m.id) is not m)
    edits = [kept.get(m.id) or RemoveMessage(str(m.id)) for m in changed]
    return {"summary": run.turn.notes["summary"]} | ({"messages": edits} if edits else {})


async def acommit(state: State, config: RunnableConfig) -> Update:
    return await in_thread(commit, state, config)
