"""The graph.

START ─▶ (interpret) ─▶ recall ─▶ trim ─▶ respond ⇄ (tools) ─▶ commit ─┬─▶ (extract) ───┬─▶ END
                                                                       └─▶ (summarize) ─┘
"""

from typing import Any, Literal

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, MessagesState, StateGraph

from chatkeep.graph.node import Node, Router
from chatkeep.nodes.commit import acommit, commit
from chatkeep.nodes.context import run_of
from chatkeep.nodes.extract import aextract, extract
from chatkeep.nodes.interpret import ainterpret, interpret
from chatkeep.nodes.recall import arecall, recall
from chatkeep.nodes.respond import arespond, respond
from chatkeep.nodes.state import Conversation, State
from chatkeep.nodes.summarize import asummarize, summarize
from chatkeep.nodes.tools import atools, tools
from chatkeep.nodes.trim import atrim, trim
from chatkeep.request.repair import tool_calls


def wire() -> StateGraph[Any, Any, Any, Any]:
    graph = StateGraph(State, input_schema=MessagesState, output_schema=Conversation)
    graph.add_node("interpret", Node(interpret, ainterpret))
    graph.add_node("recall", Node(recall, arecall))
    graph.add_node("trim", Node(trim, atrim))
    graph.add_node("respond", Node(respond, arespond))
    graph.add_node("tools", Node(tools, atools))
    graph.add_node("commit", Node(commit, acommit, needs_reader=False))
    graph.add_node("extract", Node(extract, aextract))
    graph.add_node("summarize", Node(summarize, asummarize))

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


def after_reply(state: State, config: RunnableConfig) -> Literal["tools", "commit"]:
    reply = state["messages"][-1] if state["messages"] else None
    wants_tools = isinstance(reply, AIMessage) and tool_calls(reply)
    return "tools" if wants_tools and run_of(config).settings.tools else "commit"


def after_tools(state: State, config: RunnableConfig) -> Literal["respond", "commit"]:
    return "commit" if run_of(config).replied else "respond"


def upkeep_due(state: State, config: RunnableConfig) -> list[Literal["extract", "summarize"]]:
    """Nothing is left for the graph when upkeep runs in the background."""
    return [
        kind for kind in run_of(config).turn.upkeep_due if kind == "extract" or kind == "summarize"
    ]
