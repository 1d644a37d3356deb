"""A retrieval chain. Its documents serve one turn, and only the question and answer are stored."""

from operator import itemgetter

from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_openai import ChatOpenAI

import chatkeep

retriever = RunnableLambda(lambda question: [Document("Returns are free for 30 days.")])
prompt = ChatPromptTemplate(
    [("system", "Answer from: {context}"), MessagesPlaceholder("chat_history"), "{input}"]
)
answer = prompt | ChatOpenAI(model="gpt-5.2") | StrOutputParser()
chain = RunnablePassthrough.assign(context=itemgetter("input") | retriever).assign(answer=answer)

memory = chatkeep.Memory("chat.db")
chat = chatkeep.with_history(
    chain,
    lambda session_id: memory.chat_history(session_id),
    input_messages_key="input",
    history_messages_key="chat_history",
    output_messages_key="answer",
    budget=4000,  # For the history. The documents come on top of it.
)
for question in ("Can I return shoes?", "For how long?"):
    result = chat.invoke({"input": question}, {"configurable": {"session_id": "u1"}})
print(result["context"][0].page_content, len(memory.history("u1")))
