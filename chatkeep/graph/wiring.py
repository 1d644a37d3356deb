"""The graph.

START ─▶ (interpret) ─▶ recall ─▶ trim ─▶ respond ⇄ (tools) ─▶ commit ─┬─▶ (extract) ───┬─▶ END
                                                                       └─▶ (summarize) ─┘
"""

from typing import Any, Literal

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send

from chatkeep.graph.node import Node, Router
from chatkeep.nodes.commit import acommit, commit
from chatkeep.nodes.extract import aextract, extract
from chatkeep.nodes.interpret import ainterpret, interpret
from chatkeep.nodes.recall import arecall, recall
from chatkeep.nodes.respond import arespond, respond
from chatkeep.nodes.run import GraphSettings, run_of
from chatkeep.nodes.state import Conversation, State
from chatkeep.nodes.summarize import asummarize, summarize
from chatkeep.nodes.tools import atools, ends_turn, is_past_limit, tools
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


def wire_for(settings: GraphSettings, background: bool) -> StateGraph[Any, Any, Any, Any]:
    """The same, with a plain edge wherever the settings leave one way. A fork copies the state."""
    graph = wire()
    sole_ways = {START: "interpret" if settings.request_fields else "recall"}
    if not settings.tools:
        sole_ways["respond"] = "commit"
    if background:
        sole_ways["commit"] = END
    for source, target in sole_ways.items():
        del graph.branches[source]
        graph.add_edge(source, target)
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
    run.replied = ends_turn(state, run)
    return "commit" if run.replied else "respond"


def upkeep_due(state: State, config: RunnableConfig) -> list[Literal["extract", "summarize"]]:
    """Nothing is left for the graph when upkeep runs in the background."""
    return [
        kind for kind in run_of(config).turn.upkeep_due if kind == "extract" or kind == "summarize"
    ]
