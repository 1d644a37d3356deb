"""A chat page with a thread for each visitor. Run: streamlit run streamlit_chat.py"""

import uuid

import streamlit as st
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_openai import ChatOpenAI

import chatkeep

memory = st.cache_resource(lambda: chatkeep.Memory("chat.db", budget=8000))()
# A database is shared by all visitors, so a fixed id such as "any" would mix their chats. With
# sign-in, use the account's id, and a visitor finds their chat again.
visitor = st.session_state.setdefault("visitor", str(uuid.uuid4()))
history = memory.chat_history(visitor)

prompt = ChatPromptTemplate([("system", "Be brief."), MessagesPlaceholder("history"), "{input}"])
chat = chatkeep.with_history(
    prompt | ChatOpenAI(model="gpt-5.2"),
    lambda session_id: memory.chat_history(session_id),
    input_messages_key="input",
    history_messages_key="history",
)

if st.button("Clear"):
    history.clear()
for message in history.messages:
    st.chat_message(message.type).write(message.text)
if text := st.chat_input():
    st.chat_message("human").write(text)
    st.chat_message("ai").write_stream(chat.stream({"input": text}, session_id=visitor))
