"""A vision model, with a thread for each conversation and a user id for each person."""

from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_openai import ChatOpenAI

import chatkeep

RED_DOT = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMB"
    "AQDJ/pLvAAAAAElFTkSuQmCC"
)
model = ChatOpenAI(model="gpt-5.2")
prompt = ChatPromptTemplate([("system", "You describe pictures."), MessagesPlaceholder("messages")])
question = HumanMessage(
    [
        {"type": "text", "text": "这是什么颜色？"},
        {"type": "image_url", "image_url": {"url": RED_DOT}},
    ]
)

# The old file can stay the database: its message_store table is left alone.
chain = chatkeep.with_history(prompt | model, db="sqlite:///chat_history.db")
print(chain.invoke([question], session_id="chain", user_id="u1").text)

graph = chatkeep.create_graph(model, db="sqlite:///chat_history.db", system_prompt=prompt)
print(graph.invoke(question, thread_id="graph", user_id="u2")["messages"][-1].text)
