"""The budget, and summaries."""

import re
import threading
from itertools import pairwise

import pytest
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.tools import StructuredTool
from tokenizers import Tokenizer

from chatkeep import UsageError
from chatkeep.models.tokens import TokenCounter
from tests.support.fakes import assert_valid, calls, chatter, flat, on, texts
from tests.support.provider import text_of

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHINESE = "今天我去了北京朝阳区的公园散步，天气很好，还遇到了多年不见的老朋友。"
size = TokenCounter().messages


@pytest.fixture(scope="module")
def real_tokens():
    tokenizer = Tokenizer.from_pretrained(TOKENIZER).compile()
    return lambda text: len(tokenizer.encode(text).ids)


@pytest.mark.slow
def test_a_thousand_short_turns_make_at_most_1100_calls(make, model):
    model.reply = "word " * 26
    model.summary = "a note of the full length that is asked for " * 15
    graph = make(budget=8000)
    for n in range(1000):
        graph.invoke(f"Message {n} " + "text " * 24, thread_id="t")
    assert len(model.calls) <= 1100
    assert model.requests("condense")
    assert max(size(request) for _, request in model.calls) <= 8000
    assert len(graph.memory.history("t")) == 2000
    assert len(graph.get_state(on("t")).values["messages"]) < 200


def per_message(message: BaseMessage):
    return len(message.text)


@pytest.mark.parametrize("text", ["We walked in the park today. ", CHINESE])
@pytest.mark.parametrize("counter", ["default", "callable", "per message", "tokenizer"])
def test_no_request_exceeds_the_budget(make, model, real_tokens, text, counter):
    given, count = {
        "default": (None, size),
        "callable": (count_tokens_approximately, count_tokens_approximately),
        "per message": (per_message, lambda request: sum(map(per_message, request))),
        "tokenizer": (TOKENIZER, lambda request: sum(real_tokens(m.text) + 5 for m in request)),
    }[counter]
    graph = make(budget=900, token_counter=given)
    for n in range(60):
        graph.invoke(f"{n} my n{n} is v{n}. {text * (1 + n % 4)}", thread_id="t")
    assert model.requests("summary")
    assert 450 < max(map(count, model.requests())) <= 900
    assert max(count(request) for _, request in model.calls) <= 900
    for request in model.requests():
        assert_valid(request)


@pytest.mark.parametrize(
    "text",
    [
        "I would like to book a table for four people tomorrow evening, if that is possible.",
        'def main(argv):\n    return {"id": argv[0], "n": len(argv) * 2}\n',
        "Order 8837261 on 2026-03-04 cost $1,204.50; call +86 138 0013 8000.",
    ],
)
def test_the_default_counter_errs_high_on_ascii(real_tokens, text):
    assert real_tokens(text) <= TokenCounter().text(text) <= 1.6 * real_tokens(text)


def test_the_default_counter_learns_from_reported_usage(make, model, real_tokens):
    def spent(request):
        return sum(real_tokens(message.text) + 5 for message in request)

    usage = {"output_tokens": 1, "total_tokens": 1}
    model.reply = lambda r: AIMessage(CHINESE, usage_metadata=usage | {"input_tokens": spent(r)})
    graph = make(budget=1500, memory_model=type(model)())
    for n in range(30):
        graph.invoke(f"{n}{CHINESE}", thread_id="t")
    assert real_tokens(CHINESE) > TokenCounter().text(CHINESE)
    assert 750 < max(map(spent, model.requests())) <= 1500


def test_chinese_past_the_budget_is_never_refused_and_is_summarised_in_chinese(make, provider):
    provider.window = 1000
    graph = make(provider.model(), base_url=provider.url, budget=1000)
    for n in range(50):
        graph.invoke(f"{n}{CHINESE * 2}", thread_id="t")
    assert not provider.refusals
    assert "用中文" in text_of(provider.sent("summary")[0]["messages"][0])


def test_the_prompt_and_the_tools_count(make, model):
    tools = [
        StructuredTool.from_function(lambda x: x, name=f"t{n}", description="does " * 60)
        for n in range(8)
    ]
    graph = make(budget=2000, system_prompt="rule " * 400, tools=tools)
    chatter(graph, 40)
    assert max(map(size, model.requests())) + 8 * 75 <= 2000
    with pytest.raises(UsageError, match="Raise the budget"):
        make(budget=1000, system_prompt="rule " * 400, tools=tools)


@pytest.mark.parametrize("budget", range(40, 300, 13))
def test_the_cut_falls_between_whole_turns(make, budget):
    graph = make(budget=budget, recall_budget=0)
    for n in range(4):
        call = calls("look")
        result = ToolMessage(f"r{n}", tool_call_id=call.tool_calls[0]["id"])
        graph.memory.append("t", [HumanMessage(f"q{n}"), call, result, AIMessage(f"a{n}")])
    request = graph.preview("next", thread_id="t")
    assert_valid(request)
    assert re.fullmatch(r"(q(\d)r\2a\2)*next", "".join(texts(request[1:])))


@pytest.mark.parametrize(
    "failure",
    [RuntimeError("429"), "", AIMessage("half", response_metadata={"finish_reason": "length"})],
)
def test_failing_summaries_lose_nothing_and_catch_up(make, model, failure):
    model.summary = failure
    graph = make(budget=600)
    chatter(graph, 100)
    state = graph.get_state(on("t")).values
    assert state["summary"] == ""
    assert size(state["messages"]) <= 650
    assert len(graph.memory.history("t")) == 200

    model.summary = "They talked."
    model.calls.clear()
    chatter(graph, 5, start=100)
    seen = re.findall(r"n(\d+)n", "".join(map(flat, model.requests("summary"))))
    assert [int(n) for n in seen[:90]] == list(range(90))
    assert graph.get_state(on("t")).values["summary"]


def test_a_slow_failure_is_not_repeated_every_turn(make, model, monkeypatch):
    clock = [0]
    monkeypatch.setattr("chatkeep.upkeep.worker.monotonic", lambda: clock[0])

    def time_out(request):
        clock[0] += 30
        return TimeoutError()

    model.summary = time_out
    graph = make(budget=600)
    chatter(graph, 40)
    assert len(model.requests("summary")) == 1
    model.summary = "They talked."
    clock[0] += 600
    assert graph.invoke("Later", thread_id="t")["summary"]


def test_an_old_reply_larger_than_the_budget_is_summarised_in_pieces(make, model):
    model.reply = " ".join(f"w{n}" for n in range(2000))
    graph = make(budget=800)
    graph.invoke("Count.", thread_id="t")
    long_reply, model.reply = model.reply, "Noted."
    chatter(graph, 8)
    pieces = model.requests("summary")
    undated = (piece[-1].text.partition("\n")[2] for piece in pieces)
    assert long_reply in "".join(text.rpartition("\n---\n")[0] for text in undated)
    assert max(map(size, pieces)) <= 800


def test_the_input_that_crosses_the_threshold_goes_word_for_word(make, model):
    graph = make(budget=400)
    for n in range(20):
        text = f"{n} " + "long " * (40 * n)
        graph.invoke(text, thread_id="t")
        assert model.last[-1].text.endswith(text)


def test_only_the_reply_is_streamed_when_a_turn_also_summarises(make, model):
    model.reply = "The real reply."
    graph = make(budget=300)
    for n in range(20):
        chunks = graph.stream(
            f"my n{n} is here, in a longer line", thread_id="t", stream_mode="messages"
        )
        assert "".join(chunk.text for chunk, _ in chunks) == graph.memory.history("t")[-1].text
    assert model.requests("summary") and model.requests("extract")


def test_the_first_token_does_not_wait_for_the_summary(make, model):
    graph = make(budget=600)
    first_token = threading.Event()
    model.summary = lambda request: "In time." if first_token.wait(20) else "Too late."
    while not model.requests("summary"):
        first_token.clear()
        for _ in graph.stream("Some words " * 5, thread_id="t", stream_mode="messages"):
            first_token.set()
    assert graph.get_state(on("t")).values["summary"].endswith("In time.")


def test_notes_are_dated_condensed_and_follow_the_instructions(make, model):
    model.summary = "detail " * 25
    graph = make(budget=800, summary_instructions="Keep {prices} only.", summary_words=33)
    while not model.requests("summary"):
        chatter(graph, 1)
    assert re.match(r"Keep \{prices\} only.*33 words", model.requests("summary")[0][0].text, re.S)
    assert re.match(
        r"\[\d{4}-\d\d-\d\d\] \[messages 1-\d+\] detail", graph.get_state(on("t")).values["summary"]
    )
    chatter(graph, 80)
    assert "In short." in model.last[0].text


def test_the_prefix_holds_still_between_summaries(make, model):
    graph = make()
    chatter(graph, 400)
    requests = [texts(request)[:-1] for request in model.requests()]
    broken = sum(new[: len(old)] != old for old, new in pairwise(requests))
    assert 0 < broken <= len(model.requests("summary"))
