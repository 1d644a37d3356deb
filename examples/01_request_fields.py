"""One model call describes the request, and a prompt filled from it writes the reply."""

from langchain_core.output_parsers import JsonOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnablePassthrough
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

import chatkeep

model = ChatOpenAI(model="gpt-5.2")
SYSTEM = "You handle {demand_type} requests. Take care of: {specific_requirements}"


# As a graph: the fields are a pydantic model.
class Demand(BaseModel):
    demand_type: str = Field(description="booking, refund or other")
    specific_requirements: str


prompt = ChatPromptTemplate([("system", SYSTEM), MessagesPlaceholder("messages")])
graph = chatkeep.create_graph(model, db="chat.db", system_prompt=prompt, request_fields=Demand)
print(graph.invoke("订一张明天去杭州的票，要靠窗。", thread_id="graph")["messages"][-1].text)

# Or keep the two-model chain as it is.
ask = ChatPromptTemplate(["Give demand_type and specific_requirements as JSON: {input}"])
reply = ChatPromptTemplate([("system", SYSTEM), MessagesPlaceholder("history"), "{input}"])
two_models = (
    RunnablePassthrough.assign(demand=ask | model | JsonOutputParser())
    | (lambda values: values | values["demand"])
    | reply
    | model
)
chain = chatkeep.with_history(
    two_models, db="chat.db", input_messages_key="input", history_messages_key="history"
)
print(chain.invoke({"input": "订一张明天去杭州的票，要靠窗。"}, session_id="chain").text)
