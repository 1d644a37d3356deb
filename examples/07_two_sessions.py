"""One session remembers a favourite fruit, and another does not."""

from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_openai import ChatOpenAI

import chatkeep

model = ChatOpenAI(model="gpt-5.2")
prompt = ChatPromptTemplate([("system", "Be brief."), MessagesPlaceholder("history"), "{question}"])
chain = chatkeep.with_history(
    prompt | model, db="chat.db", input_messages_key="question", history_messages_key="history"
)
graph = chatkeep.create_graph(model, db="chat.db", system_prompt=prompt)

# Both entry points use the same threads.
chain.invoke({"question": "My favourite fruit is mango."}, session_id="one")
print(graph.invoke("Which fruit do I like?", thread_id="one")["messages"][-1].text)
print(chain.invoke({"question": "Which fruit do I like?"}, session_id="two").text)
