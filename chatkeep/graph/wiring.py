"""The graph.

START ─▶ (interpret) ─▶ recall ─▶ trim ─┬─▶ respond ⇄ (tools) ─┬─▶ commit ─▶ END
                                        ├─▶ (extract) ─────────┤
                                        └─▶ (summarize) ───────┘
"""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, MessagesState, StateGraph

from chatkeep.nodes.agent import Agent
from chatkeep.nodes.commit import commit
from chatkeep.nodes.extract import extract
from chatkeep.nodes.interpret import interpret
from chatkeep.nodes.recall import recall
from chatkeep.nodes.respond import respond
from chatkeep.nodes.state import Conversation, State
from chatkeep.nodes.summarize import summarize, summary_target
from chatkeep.nodes.tools import tools, wants_tools
from chatkeep.nodes.trim import trim
from chatkeep.nodes.turn import Node, NodeFunction, turn_of

CHORES = ["extract", "summarize"]


def wire(agent: Agent, responder: NodeFunction = respond) -> StateGraph[Any, Any, Any, Any]:
    graph = StateGraph(State, input_schema=MessagesState, output_schema=Conversation)
    for step in (recall, trim, extract, summarize):
        graph.add_node(step.__name__, Node(step))
    graph.add_node("respond", Node(responder))
    graph.add_node("commit", Node(commit), defer=bool(agent.tools))  # Until the loop has ended.

    if agent.request_fields:
        graph.add_node("interpret", Node(interpret)).add_edge("interpret", "recall")
    graph.add_edge(START, "interpret" if agent.request_fields else "recall")
    graph.add_edge("recall", "trim")
    graph.add_edge("trim", "respond")

    after_reply = ["commit"]
    if agent.tools:
        graph.add_node("tools", Node(tools)).add_edge("tools", "respond")
        after_reply.append("tools")
    if agent.chores_wait:
        after_reply += CHORES
    else:
        graph.add_conditional_edges("trim", chores_due, CHORES)
    if after_reply == ["commit"]:
        graph.add_edge("respond", "commit")
    else:
        graph.add_conditional_edges("respond", next_after_reply, after_reply)

    for chore in CHORES:
        graph.add_edge(chore, "commit")
    return graph.add_edge("commit", END)


def wire_plain(responder: NodeFunction) -> StateGraph[Any, Any, Any, Any]:
    """For a chain that gets the whole history, so that there is nothing to recall or trim."""
    graph = StateGraph(State, input_schema=MessagesState, output_schema=Conversation)
    graph.add_sequence([("respond", Node(responder)), ("commit", Node(commit))])
    return graph.add_edge(START, "respond").add_edge("commit", END)


def chores_due(state: State, config: RunnableConfig) -> list[str]:
    """A user's other threads need new facts now. A lone thread needs them only once it forgets."""
    turn = turn_of(config)
    if turn.agent.memory_model is None or turn.agent.memory_model.resting:
        return []
    if summary_target(state, turn) is not None:
        return CHORES
    return ["extract"] if turn.thread.user_id else []


def next_after_reply(state: State, config: RunnableConfig) -> list[str]:
    agent = turn_of(config).agent
    if agent.tools and wants_tools(state):
        return ["tools"]
    return (agent.chores_wait and chores_due(state, config)) or ["commit"]
