"""An app that kept a JSON file for each session moves to a database."""

import json
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage, messages_to_dict
from langchain_core.prompts import PromptTemplate
from langchain_openai import ChatOpenAI

import chatkeep

# What the old app left behind.
Path("sessions").mkdir(exist_ok=True)
old = messages_to_dict([HumanMessage("小明有两只猫。"), AIMessage("好的。")])
Path("sessions/u1.json").write_text(json.dumps(old))

print(chatkeep.import_history("sessions", db="chat.db"))  # Or: chatkeep import sessions

prompt = PromptTemplate.from_template("So far: {chat_history}\nAnswer this: {input}")
chain = chatkeep.with_history(
    prompt | ChatOpenAI(model="gpt-5.2"),
    db="chat.db",
    input_messages_key="input",
    history_messages_key="chat_history",
)
print(chain.invoke({"input": "他有几只宠物？"}, session_id="u1").text)
