"""The graph.

START ─▶ (interpret) ─▶ recall ─▶ trim ─▶ respond ⇄ (tools) ─▶ commit ─┬─▶ (extract) ───┬─▶ END
                                                                       └─▶ (summarize) ─┘
"""

from typing import Any, Literal

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send

from chatkeep.concurrency import in_own_thread
from chatkeep.graph.node import Node, Router, threaded
from chatkeep.nodes.commit import commit
from chatkeep.nodes.extract import extract
from chatkeep.nodes.interpret import ainterpret, interpret
from chatkeep.nodes.recall import arecall, recall
from chatkeep.nodes.respond import arespond, respond
from chatkeep.nodes.run import run_of
from chatkeep.nodes.state import Conversation, State
from chatkeep.nodes.summarize import summarize
from chatkeep.nodes.tools import all_return_directly, atools, is_past_limit, tools
from chatkeep.nodes.trim import atrim, trim
from chatkeep.request.repair import tool_calls


def wire() -> StateGraph[Any, Any, Any, Any]:
    graph = StateGraph(State, input_schema=MessagesState, output_schema=Conversation)
    graph.add_node("interpret", Node(interpret, ainterpret))
    graph.add_node("recall", Node(recall, arecall))
    graph.add_node("trim", Node(trim, atrim))
    graph.add_node("respond", Node(respond, arespond))
    graph.add_node("tools", Node(tools, atools))
    graph.add_node("commit", Node(commit, threaded(commit), needs_reader=False))
    graph.add_node("extract", Node(extract, threaded(extract, in_own_thread)))
    graph.add_node("summarize", Node(summarize, threaded(summarize, in_own_thread)))

    graph.add_conditional_edges(START, Router(first_step), ["interpret", "recall"])
    graph.add_edge("interpret", "recall")
    graph.add_edge("recall", "trim")
    graph.add_edge("trim", "respond")
    graph.add_conditional_edges("respond", Router(after_reply), ["tools", "commit"])
    graph.add_conditional_edges("tools", Router(after_tools), ["respond", "commit"])
    graph.add_conditional_edges("commit", Router(upkeep_due), ["extract", "summarize", END])
    graph.add_edge("extract", END)
    graph.add_edge("summarize", END)
    return graph


def first_step(state: State, config: RunnableConfig) -> Literal["interpret", "recall"]:
    return "interpret" if run_of(config).settings.request_fields else "recall"


def after_reply(state: State, config: RunnableConfig) -> Literal["tools", "commit"] | list[Send]:
    run, reply = run_of(config), state["messages"][-1] if state["messages"] else None
    if not (isinstance(reply, AIMessage) and tool_calls(reply) and run.settings.tools):
        return "commit"
    if len(reply.tool_calls) < 2 or reply.invalid_tool_calls or is_past_limit(state, run):
        return "tools"
    # Each call is a task of its own, so that one which pauses does not make the others run again.
    return [Send("tools", [call]) for call in reply.tool_calls]


def after_tools(state: State, config: RunnableConfig) -> Literal["respond", "commit"]:
    run = run_of(config)
    reply = next(message for message in reversed(state["messages"]) if message.type == "ai")
    is_done = all_return_directly(reply, run) and not is_past_limit(state, run)
    return "commit" if is_done else "respond"


def upkeep_due(state: State, config: RunnableConfig) -> list[Literal["extract", "summarize"]]:
    """Nothing is left for the graph when upkeep runs in the background."""
    return [
        kind for kind in run_of(config).turn.upkeep_due if kind == "extract" or kind == "summarize"
    ]
