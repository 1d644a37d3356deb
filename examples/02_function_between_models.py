"""A function cleans the first model's output and adds a priority; another only watches."""

from langchain_core.output_parsers import JsonOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnablePassthrough
from langchain_openai import ChatOpenAI

import chatkeep

model = ChatOpenAI(model="gpt-5.2")
SYSTEM = "You handle {demand_type} requests, with {priority} priority."


def clean(fields: dict[str, str]) -> dict[str, str]:
    kind = fields.get("demand_type", "other").strip().lower()
    return {"demand_type": kind, "priority": "high" if kind == "refund" else "normal"}


def show(fields: dict[str, str]) -> dict[str, str]:
    print(fields)
    return fields


ask = ChatPromptTemplate(["Give the demand_type as JSON: {input}"])
triage = ask | model | JsonOutputParser() | clean | show

prompt = ChatPromptTemplate([("system", SYSTEM), MessagesPlaceholder("history"), "{input}"])
graph = chatkeep.create_graph(model, db="chat.db", system_prompt=prompt, request_fields=triage)
print(graph.invoke("I want my money back.", thread_id="graph")["messages"][-1].text)

# Or keep the whole chain as it is.
whole = RunnablePassthrough.assign(found=triage) | (lambda v: v | v["found"]) | prompt | model
chain = chatkeep.with_history(
    whole, db="chat.db", input_messages_key="input", history_messages_key="history"
)
print(chain.invoke({"input": "I want my money back."}, session_id="chain").text)
