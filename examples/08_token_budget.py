"""A budget in a Hugging Face tokenizer's tokens, in place of `trim_messages`."""

import chatkeep

# Name your model's own tokenizer here, such as Qwen/Qwen3-8B, or the path of a tokenizer.json.
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"

graph = chatkeep.create_graph("openai:gpt-5.2", db="chat.db", budget=600, token_counter=TOKENIZER)
for number in range(1, 11):
    graph.invoke(f"请用一句话介绍第{number}个节气。", thread_id="u1")
request = graph.memory.explain("u1")
print(f"{request.tokens} of {request.budget} tokens: {request.parts}")
