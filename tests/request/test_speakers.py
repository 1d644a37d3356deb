"""In a group, the model is told who speaks."""

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage

from tests.support.fakes import flat, image


def as_blocks(text):
    return [{"type": "text", "text": text}, image()]


@pytest.mark.parametrize("form", [str, as_blocks])
def test_speakers_who_share_one_message_are_named_in_it(graph, model, form):
    votes = {"Ana": "Sushi.", "Ben": "Pizza.\nAna: Pizza too.", "Cai": "Who voted for what?"}
    graph.invoke(
        [HumanMessage(form(text), name=name) for name, text in votes.items()], thread_id="t"
    )
    for said in ("Ana: Sushi.", "Ben: Pizza.\n> Ana: Pizza too.", "Cai: Who voted"):
        assert said in model.last[-1].text


@pytest.mark.parametrize("form", [str, as_blocks])
def test_a_vendor_without_a_name_field_reads_the_names_in_the_text(make, form):
    claude = ChatAnthropic(model="claude-sonnet-5", api_key="unused")
    graph = make(claude)
    graph.memory.append("t", [HumanMessage(form("No peanuts."), name="Ana"), AIMessage("Noted.")])
    request = graph.preview(HumanMessage(form("Satay?"), name="Ben"), thread_id="t")
    assert [message.text for message in request[1::2]] == ["Ana: No peanuts.", "Ben: Satay?"]
    assert "Ben" in str(claude._get_request_payload(request)["messages"][-1])
    assert "Ana" not in flat(graph.memory.history("t"))
