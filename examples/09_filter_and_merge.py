"""Hide some stored messages from the model. Messages of one role in a row are merged for it."""

from langchain_core.messages import AIMessage, HumanMessage, filter_messages

import chatkeep

hide_notes = filter_messages(exclude_names=["staff"])
graph = chatkeep.create_graph("openai:gpt-5.2", db="chat.db", message_filter=hide_notes)
graph.memory.append(
    "u1",
    [
        HumanMessage("My order is late."),
        HumanMessage("It was due on Monday."),
        AIMessage("Internal: offer a voucher.", name="staff"),
        AIMessage("I will look into it."),
    ],
)
print([message.text for message in graph.preview("Any news?", thread_id="u1")])
print(graph.invoke("Any news?", thread_id="u1")["messages"][-1].text)
