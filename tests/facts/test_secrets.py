"""A secret stays in the conversation in which it was said."""

import pytest

import chatkeep
from tests.conftest import every_backend
from tests.facts.conftest import asked, known, say
from tests.support.fakes import calls, flat

SECRETS = [
    ("My wifi password is Tr0ut-4471-plum.", "Tr0ut-4471-plum"),
    ("My wifi PIN, by the way, is 8841.", "8841"),
    ("I pay for wifi with 4111 1111 1111 1111.", "4111 1111 1111 1111"),
    ("I use sk-proj-a8Fk2LmQ9xZ3vB7n for the wifi.", "sk-proj-a8Fk2LmQ9xZ3vB7n"),
    ("我的wifi密码是芝麻开门", "芝麻开门"),
]


@pytest.mark.parametrize(("text", "secret"), SECRETS)
def test_it_reaches_no_fact_no_memory_model_and_no_other_thread(graph, model, tell, text, secret):
    model.reply = f"So {secret} it is, for the wifi."
    tell(f"I live in Graz. {text}", ("home", "Graz"), ("note", secret), ("password", "wifi"))
    tell("And now?")
    assert secret in flat(model.last)
    assert known(graph) == {"home": "Graz"}
    assert secret not in str([graph.memory.facts(user_id="u"), model.requests("extract")])
    request = asked(graph, "Why is my wifi slow?")
    assert request.count("[secret]") >= 2
    assert secret not in request


@every_backend
def test_an_answer_to_a_request_for_one_is_masked_too(graph, model, tell):
    model.reply = "What is the router's password?"
    tell("Help me with my router")
    model.reply = "I logged in to the router with tulipfield."
    tell("tulipfield", ("note", "tulipfield"))
    assert known(graph) == {}
    request = asked(graph, "Did you log in to my router?")
    assert "with [secret]" in request
    assert "tulipfield" not in request


def test_its_own_thread_recalls_it_and_any_thread_recalls_other_codes(graph):
    said = "My wifi password is hunter22. My locker code is 4471, on booking QX7P2M, for a Pixel8a."
    graph.memory.append("t", [said, *(f"Filler line number {n}." for n in range(2000))], "u")
    question = "What are my wifi password and locker code?"
    assert said in flat(graph.preview(question, thread_id="t"))
    assert said.replace("hunter22", "[secret]") in asked(graph, question)


def test_the_tools_mask_it(make, model):
    graph = make(tools=[chatkeep.search_memory])
    graph.memory.append("old", ["My wifi is slow", ("ai", "Oh."), "The password is hunter22"], "u")

    def reply(request):
        if request[-1].type == "tool":
            return "Done."
        ref = request[-1].text.partition("is slow [")[2].partition("]")[0]
        return calls("search_memory", "read_memory", query="password", ref=ref)

    model.reply = reply
    say(graph, "Why is my wifi slow?", "new")
    assert "The password is [secret]" in model.last[-1].text
    assert "hunter22" not in flat(model.last) + str(graph.memory.explain("new"))
