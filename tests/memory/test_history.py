"""What an interface needs: pages, titles, branches, and the reasons for any reply."""

import pytest
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langgraph.types import Command

import chatkeep
from chatkeep import UsageError
from chatkeep.storage import archive
from tests.conftest import every_backend, on_sqlite
from tests.graph.test_tools import calling, pay, weather
from tests.support.fakes import chatter, flat, on, texts
from tests.support.servers import bytes_of


def fill(memory, turns, thread_id="t"):
    said = [(role, f"{role} {n}") for n in range(turns) for role in ("user", "ai")]
    memory.append(thread_id, said)
    return memory.history(thread_id)


@every_backend
def test_history_pages_in_both_directions_and_reads_only_the_page(graph, monkeypatch):
    memory = graph.memory
    whole, pages = fill(memory, 300), [memory.history("t", limit=70)]
    while page := memory.history("t", limit=70, before=pages[0][0].id):
        pages.insert(0, page)
    assert [m for page in pages for m in page] == whole
    assert memory.history("t", limit=3, after=whole[4].id) == whole[5:8]

    read, stored = [], archive.Stored
    monkeypatch.setattr(archive, "Stored", lambda *row: read.append(1) or stored(*row))
    assert memory.history("t", limit=10, before=whole[300].id) == whole[290:300]
    assert len(read) < 20
    for options in ({"before": "none"}, {"limit": -1}, {"before": "a", "after": "b"}):
        with pytest.raises(UsageError):
            memory.history("t", **options)


def test_messages_that_share_an_id_can_be_paged(graph):
    graph.memory.append("t", [HumanMessage(str(n), id="same") for n in range(5)])
    last = graph.memory.history("t", limit=2)
    assert texts(graph.memory.history("t", limit=2, before=last[0].id)) == ["1", "2"]


@every_backend
def test_threads_page_and_have_titles(graph):
    memory = graph.memory
    for n in range(5):
        opening = [SystemMessage("Be brief.")] * (n % 2)
        memory.append(n, [*opening, f"Topic\n {n} " + "long " * 20 * (n == 4)], "uv"[n % 2])
    first = memory.threads(limit=2)
    assert [t.title for t in first] == ["Topic 4" + " long" * 10 + " l…", "Topic 3"]
    assert [t.thread_id for t in memory.threads(before="3")] == ["2", "1", "0"]
    assert [t.thread_id for t in memory.threads("u", limit=1, before="4")] == ["2"]
    memory.rename("0", "标题")
    assert (memory.threads()[-1].title, memory.thread("none")) == ("标题", None)
    memory.rename("0", "")
    graph.invoke("Edited", thread_id="0", replacing=memory.history("0")[0].id)
    assert memory.thread("0").title == "Edited"
    memory.forget("0", containing="Edited")
    assert memory.thread("0").title is None
    for name, title in (("none", "x"), ("1", "x" * 201)):
        with pytest.raises(UsageError):
            memory.rename(name, title)


async def test_a_streamed_edit_of_an_imported_message_that_fails_changes_nothing(graph, model):
    whole = fill(graph.memory, 300)
    options = {"thread_id": "t", "replacing": whole[2].id, "stream_mode": "messages"}
    model.reply = RuntimeError("down")
    with pytest.raises(RuntimeError):
        list(graph.stream("edited", **options))
    assert graph.memory.history("t") == whole
    model.reply = "Noted."
    assert "".join([c.text async for c, _ in graph.astream("edited", **options)]) == "Noted."
    assert texts(graph.memory.history("t")) == ["user 0", "ai 0", "edited", "Noted."]
    assert texts(graph.memory.branches("t", whole[2].id)) == ["user 1", "edited"]
    with pytest.raises(UsageError, match="no message with the id"):
        graph.invoke(None, thread_id="t", replacing="none")


def test_a_new_answer_may_pause_and_its_alternatives_are_whole_answers(make, model):
    graph = make(tools=[weather, pay], budget=600)
    model.reply = calling("weather")
    graph.invoke("Go.", thread_id="t")
    first = graph.memory.history("t")[-1]
    model.reply = "Noted."
    chatter(graph, 20)
    model.reply = calling("pay")
    assert "__interrupt__" in graph.invoke(None, thread_id="t", replacing=first.id)
    graph.invoke(Command(resume="yes"), thread_id="t")
    assert "Notes on" not in flat(model.last) and "Filler" not in flat(model.last)
    history = graph.memory.history("t")
    assert texts(history)[:3] == ["Go.", "", "Paid: yes"]
    assert graph.memory.branches("t", history[-1].id) == [first, history[-1]]
    assert graph.get_state(on("t")).values["summary"] == ""


@every_backend
def test_update_state_reaches_a_message_that_has_left_the_window(make):
    graph = make(budget=300)
    chatter(graph, 20)
    first, reply, *rest = graph.memory.history("t")
    edits = [HumanMessage("Edited.", id=first.id), RemoveMessage(rest[0].id)]
    graph.update_state(on("t"), {"messages": edits})
    assert texts(graph.memory.history("t")) == ["Edited.", "Noted.", *texts(rest[1:])]
    assert len(graph.get_state(on("t")).values["messages"]) < len(rest)
    assert graph.memory.explain("t", reply.id)
    old, new = graph.memory.branches("t", first.id)
    assert (old.text, new.id) == (first.text, first.id)
    graph.memory.switch("t", old.id)
    assert graph.memory.history("t") == [first, reply, *rest]


def test_with_its_reply_removed_a_question_is_answered_again(graph, model):
    reply = graph.invoke("q", thread_id="t")["messages"][-1]
    graph.update_state(on("t"), {"messages": [RemoveMessage(reply.id)]})
    model.reply = "Again."
    for _ in range(2):
        graph.invoke(None, thread_id="t")
    assert texts(graph.memory.history("t")) == ["q", "Again."]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_chain_with_the_whole_history_can_replace_only_on_ours(model):
    prompt = ChatPromptTemplate([("placeholder", "{history}"), ("user", "{tone}: {input}")])
    keys = {"input_messages_key": "input", "history_messages_key": "history"}
    with chatkeep.with_history(prompt | model, db=":memory:", **keys) as chat:
        whole = fill(chat.memory, 3)
        chat.invoke({"tone": "dry", "input": None}, session_id="t", replacing=whole[3].id)
        assert texts(model.last) == ["user 0", "ai 0", "dry: user 1"]
        chat.invoke({"tone": "dry", "input": "new"}, session_id="t", replacing=whole[4].id)
        assert texts(chat.memory.history("t")) == [*texts(whole[:4]), "new", "Noted."]
    foreign = chatkeep.with_history(model, lambda session_id: InMemoryChatMessageHistory())
    with pytest.raises(UsageError, match="chat_history"):
        foreign.invoke("hi", session_id="t", replacing="m")


@on_sqlite
def test_any_reply_is_explained_until_its_sources_are_forgotten(make, model, path):
    graph = make(budget=500)
    memory, model.summary = graph.memory, "They spoke of Pemba."
    graph.invoke("my pet is Zanzibar", thread_id="old", user_id="u")
    chatter(graph, 16, user_id="u")
    reply = graph.invoke("Which pet?", thread_id="t")["messages"][-1]
    then = memory.explain("t")
    model.summary = model.condense = "They moved on."
    chatter(graph, 30)
    assert "Pemba" not in graph.get_state(on("t")).values["summary"]
    assert memory.explain("t", reply.id) == then != memory.explain("t")
    assert "Pemba" in then.summary
    assert [fact.value for fact in then.facts] == ["Zanzibar"]
    assert then.recalled[0].message_id == memory.history("old")[0].id

    memory.forget("old")
    memory.forget("t", containing="Pemba")
    now = memory.explain("t", reply.id)
    assert (now.summary, now.facts, now.parts) == ("", [], then.parts)
    assert "Zanzibar" not in str(now)
    assert b"Pemba" not in bytes_of(path)
    memory.append("t", ["Imported.", AIMessage("Not ours.", id="m")])
    assert memory.explain("t", "m") is None


def test_a_turn_that_is_replaced_does_not_count_as_left_out(graph):
    for text in ("One", "Two", "Three"):
        graph.invoke(text, thread_id="t")
    for text in (None, "Deux"):
        graph.invoke(text, thread_id="t", replacing=graph.memory.history("t")[2].id)
        assert graph.memory.explain("t").left_out["messages"] == 0


@every_backend
@pytest.mark.parametrize(
    "earlier", [[], ["Hello.", ("ai", "Filler. " * 600)]], ids=["none", "long"]
)
def test_a_question_that_is_answered_again_does_not_recall_itself(make, model, earlier):
    graph = make(budget=1000, facts=False)
    graph.memory.append("other", ["The parrot is Zanzibar."], "ann")
    if earlier:
        graph.memory.append("t", earlier, "ann")
    ids = {"thread_id": "t", "user_id": "ann"}
    reply = graph.invoke("What is the parrot called?", **ids)["messages"][-1]
    graph.invoke(None, **ids, replacing=reply.id)
    assert flat(model.last).count("What is the parrot called?") == 1
    assert [found.text for found in graph.memory.explain("t").recalled] == [
        "The parrot is Zanzibar."
    ]
