"""Summary memory that calls the model only when the history is about to outgrow the budget."""

import chatkeep

graph = chatkeep.create_graph(
    "openai:gpt-5.2",
    db="chat.db",
    budget=400,
    summary_instructions="Note who the user is, their preferences and their key questions.",
    summary_words=30,
)
for day in range(1, 13):
    graph.invoke(f"I am learning Go. Give me one tip for day {day}.", thread_id="u1")
graph.memory.catch_up()  # Summaries are written in the background.
print(graph.get_state({"configurable": {"thread_id": "u1"}}).values["summary"])
