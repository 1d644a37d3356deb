"""A string template and a parser, with histories that last as long as the process."""

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import PromptTemplate
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

import chatkeep

prompt = PromptTemplate.from_template("So far: {chat_history}\nAnswer this: {input}")
chain = chatkeep.with_history(
    prompt | ChatOpenAI(model="gpt-5.2") | StrOutputParser(),
    checkpointer=InMemorySaver(),
    input_messages_key="input",
    history_messages_key="chat_history",
)
config = {"configurable": {"session_id": "u1"}}
chain.invoke({"input": "小明有两只猫。"}, config)
print(chain.invoke({"input": "他有几只宠物？"}, config))
