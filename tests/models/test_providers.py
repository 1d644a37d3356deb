"""What goes over the wire, against a server that behaves as each provider does."""

import asyncio
import traceback

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from chatkeep import UsageError, errors
from chatkeep.models.reasoning import ThinkTags
from tests.support.fakes import chatter, image, on, texts
from tests.support.provider import (
    PROFILES,
    TOO_LONG,
    Refusal,
    Reply,
    job,
    text_of,
    tokens,
    usual_answer,
)
from tests.support.servers import free_port

KEY = "top-secret-key"


def each(profiles):
    return pytest.mark.parametrize("provider", profiles, indirect=True)


@pytest.fixture
def connect(make, provider):
    return lambda **options: make(provider.model(), base_url=provider.url, api_key=KEY, **options)


def refusing(status, **error):
    def answer(body):
        raise Refusal(status, **error)

    return answer


def streamed(graph, text):
    chunks = graph.stream(text, thread_id="t", user_id="u", stream_mode="messages")
    return "".join(chunk.text for chunk, _ in chunks if chunk.type != "tool")


@tool
def weather(city: str):
    """The weather in a city."""
    return f"{city}: sunny. " * 40


@each(PROFILES)
@pytest.mark.slow
def test_a_long_mixed_conversation_passes(connect, provider):
    def answer(body):
        last = body["messages"][-1]
        if job(body) == "reply" and last["role"] == "user" and text_of(last).endswith("weather?"):
            return Reply(
                tool_calls=[{"name": "weather", "arguments": '{"city": "杭州"}'}],
                finish="tool_calls",
            )
        return usual_answer(body)

    provider.answer, provider.vision = answer, True
    graph = connect(tools=[weather], budget=2500)
    foreign = [
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "text", "text": "Hi"},
    ]
    unanswered = AIMessage("", tool_calls=[{"name": "gone", "args": {}, "id": "x"}])
    graph.memory.append(
        "t",
        [
            AIMessage(foreign),
            SystemMessage("Be kind."),
            HumanMessage("?", name="张 三"),
            unanswered,
        ],
    )
    inputs = [
        "my city is Oslo",
        "我住在北京朝阳区。" * 9,
        "The weather?",
        [image()],
        "def f(x): " * 30,
    ]
    for n in range(60):
        value = inputs[n % 5]
        if n % 3 == 0:
            reply = streamed(graph, value)
        elif n % 3 == 1:
            reply = graph.invoke(value, thread_id="t")["messages"][-1].text
        else:
            reply = asyncio.run(graph.ainvoke(value, thread_id="t"))["messages"][-1].text
        assert reply == graph.memory.history("t")[-1].text == "Fine, thank you."
    assert provider.refusals == []
    assert graph.get_state(on("t")).values["summary"].endswith("] They talked.")
    assert [fact.value for fact in graph.memory.facts("t")] == ["Oslo"]
    assert graph.memory.explain("t").cached_tokens == 7


@pytest.mark.parametrize(
    ("provider", "switch"),
    [
        ("deepseek", {"thinking": {"type": "disabled"}}),
        ("dashscope", {"enable_thinking": False}),
        ("ollama", {"reasoning_effort": "none"}),
        ("llamacpp", {}),
    ],
    indirect=["provider"],
)
def test_chores_are_capped_and_do_not_think(connect, provider, switch):
    connect().invoke("my city is Oslo", thread_id="t", user_id="u")
    (chore,), (reply,) = provider.sent("extract"), provider.sent()
    assert chore.items() >= {"max_tokens": 2000, **switch}.items()
    assert not {"max_completion_tokens", *switch} & set(reply)


def test_openai_gets_its_own_cap_and_key(make, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    graph = make("openai:gpt-5.2")
    graph.invoke("my city is Oslo", thread_id="t", user_id="u")
    (chore,) = provider.sent("extract")
    assert (chore["max_completion_tokens"], chore["reasoning_effort"]) == (2000, "none")
    assert provider.headers[0]["authorization"] == f"Bearer {KEY}"
    assert graph.memory.explain("t").budget == 32_000


def test_a_server_that_refuses_the_chore_options_gets_none(connect, provider):
    strict = refusing(400, message="response_format is not supported")
    provider.answer = lambda body: strict(body) if "response_format" in body else usual_answer(body)
    graph = connect()
    for text in ("my city is Oslo", "my name is Lin"):
        graph.invoke(text, thread_id="t", user_id="u")
    assert (len(graph.memory.facts("t")), len(provider.refusals)) == (2, 1)


@pytest.mark.parametrize("name", ["openai:x", "deepseek:x", "dashscope:x", "ollama:x", "qwen3:8b"])
def test_no_providers_key_goes_to_another_server(make, provider, monkeypatch, name):
    for variable in (
        "OPENAI_API_KEY",
        "OPENAI_ORG_ID",
        "OPENAI_PROJECT_ID",
        "DEEPSEEK_API_KEY",
        "DASHSCOPE_API_KEY",
    ):
        monkeypatch.setenv(variable, KEY)
    provider.profile = "llamacpp"
    make(name, base_url=provider.url).invoke("my city is Oslo", thread_id="t", user_id="u")
    assert len(provider.headers) == 2
    assert KEY not in str(provider.headers)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("openai:x", "OPENAI_API_KEY"),
        ("deepseek:x", "DEEPSEEK_API_KEY"),
        ("dashscope:x", "DASHSCOPE_API_KEY"),
        ("gpt-4o", "OPENAI_API_KEY"),
        ("mystery", "provider:name"),
        ("local:missing.gguf", "no model file"),
    ],
)
def test_a_model_that_cannot_work_says_why(make, name, message):
    with pytest.raises(UsageError, match=message):
        make(name)


@each(["deepseek"])
def test_deepseek_gets_its_reasoning_back_only_with_tools(connect, provider):
    chatter(connect(), 2)
    assert "reasoning_content" not in provider.bodies[-1]["messages"][2]
    chatter(connect(tools=[weather]), 1)
    assert provider.bodies[-1]["messages"][2]["reasoning_content"] == "Let me ponder."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n<think>a < b</think>\n\nHi <think>", ("a < b", "Hi <think>")),
        ("<thi", ("", "<thi")),
        (" <b>x</b>", ("", " <b>x</b>")),
        ("<think>never ends", ("never ends", "")),
    ],
)
@pytest.mark.parametrize("step", [1, 3, 100])
def test_think_tags_are_split_however_the_stream_is_cut(text, expected, step):
    tags = ThinkTags()
    parts = [tags.feed(text[i : i + step], last=False) for i in range(0, len(text), step)]
    assert tuple(map("".join, zip(*parts, tags.feed("", last=True), strict=True))) == expected


@each(TOO_LONG)
def test_too_long_shrinks_the_history_and_is_remembered(connect, provider):
    graph = connect(budget=20_000)
    graph.memory.append(
        "t", [m for n in range(90) for m in (f"Line {n}. " + "word " * 40, AIMessage("Yes."))]
    )
    provider.window = 1500
    chatter(graph, 30)
    assert len(provider.refusals) <= 2
    assert min(len(body["messages"]) for body in provider.sent()) > 3
    assert graph.get_state(on("t")).values["summary"]


def test_too_long_without_a_figure_is_retried_a_bounded_number_of_times(connect, provider):
    graph = connect()
    graph.memory.append("t", [m for n in range(50) for m in ("word " * 40, AIMessage("Yes."))])
    provider.answer = refusing(400, code="context_length_exceeded", message="Too long.")
    with pytest.raises(errors.TooLongError):
        graph.invoke("hi", thread_id="t")
    assert len(provider.sent()) == 6


@each(PROFILES)
def test_an_input_that_the_model_cannot_take_says_so_and_the_thread_goes_on(connect, provider):
    provider.window = 1000
    graph = connect()
    chatter(graph, 2)
    with pytest.raises(errors.TooLongError, match="too long for the model"):
        graph.invoke("word " * 5000, thread_id="t")
    chatter(graph, 1)
    assert len(provider.bodies[-1]["messages"]) == len(graph.memory.history("t")) == 6


@each(["ollama"])
@pytest.mark.parametrize("text", ["word " * 40, "我住在北京朝阳区。" * 5])
@pytest.mark.parametrize("stated", [True, False])
def test_silent_truncation_is_noticed(connect, provider, text, stated):
    provider.window, provider.states_window = 1000, stated
    graph = connect(budget=20_000)
    for n in range(60):
        graph.invoke(f"{n} {text}", thread_id="t")
    assert max(tokens(body["messages"]) for body in provider.bodies[-25:]) <= 1000
    assert graph.get_state(on("t")).values["summary"]


@each(["ollama"])
def test_a_summary_of_truncated_input_is_not_trusted(make, provider):
    provider.window = 300
    provider.answer = lambda body: "Partial." if tokens(body["messages"]) > 300 else "Whole."
    graph = make(budget=2000, memory_model=ChatOpenAI(base_url=provider.url, api_key="k"))
    for n in range(50):
        graph.invoke(f"{n} " + "word " * 40, thread_id="t")
    summary = graph.get_state(on("t")).values["summary"]
    assert "Whole." in summary
    assert "Partial." not in summary


@pytest.mark.parametrize(
    ("provider", "status", "error", "expected"),
    [
        ("openai", 401, {"message": f"Incorrect API key: {KEY}"}, errors.AuthenticationError),
        (
            "openai",
            429,
            {"code": "insufficient_quota", "message": "Quota"},
            errors.OutOfCreditError,
        ),
        ("deepseek", 402, {"message": "Insufficient Balance"}, errors.OutOfCreditError),
        ("dashscope", 400, {"code": "Arrearage", "message": "Denied"}, errors.OutOfCreditError),
        (
            "dashscope",
            429,
            {"code": "insufficient_quota", "message": "Quota"},
            errors.ThrottledError,
        ),
        ("openai", 429, {"code": "rate_limit_exceeded", "message": "Slow"}, errors.ThrottledError),
        (
            "dashscope",
            400,
            {"code": "data_inspection_failed", "message": "No"},
            errors.RefusedError,
        ),
        ("openai", 400, {"message": "Odd"}, errors.RejectedError),
        ("openai", 503, {"message": "Busy"}, errors.ModelError),
    ],
    indirect=["provider"],
)
def test_each_failure_has_its_own_error_and_hides_the_key(
    connect, provider, status, error, expected
):
    provider.answer = refusing(status, **error)
    graph = connect()
    with pytest.raises(expected) as raised:
        graph.invoke("hi", thread_id="t")
    assert KEY not in "".join(traceback.format_exception(raised.value))
    assert graph.memory.threads() == []


def test_an_unreachable_server_is_named(make):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(errors.UnreachableError, match=address):
        make("x", base_url=f"http://{address}/v1").invoke("hi", thread_id="t")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply("Half a", finish=None), errors.IncompleteReplyError),
        (Reply("Half a", finish="insufficient_system_resource"), errors.IncompleteReplyError),
        (Reply("Half a", finish="content_filter"), errors.RefusedError),
        (Reply("Half a", stream_error={"code": "data_inspection_failed"}), errors.RefusedError),
        (Reply("Half a", stream_error={"message": "Crashed"}), errors.ModelError),
    ],
)
@pytest.mark.parametrize("own_client", [False, True])
def test_a_reply_that_is_not_whole_is_a_failure(
    connect, make, provider, reply, expected, own_client
):
    graph = make(ChatOpenAI(base_url=provider.url, api_key="k")) if own_client else connect()
    chatter(graph, 1)
    provider.answer = lambda body: reply
    with pytest.raises(expected):
        streamed(graph, "hi")
    assert len(graph.memory.history("t")) == len(provider.sent()) == 2


@each(["dashscope"])
def test_history_that_moderation_refuses_does_not_block_the_thread(connect, provider):
    refuse = refusing(400, code="data_inspection_failed", message="No.")
    provider.answer = lambda body: refuse(body) if "taboo" in str(body) else usual_answer(body)
    graph = connect(budget=600)
    graph.memory.append("t", ["A taboo about kayaks.", AIMessage("Hm.")])
    graph.invoke("first", thread_id="t")
    graph.invoke("And kayaks?", thread_id="t")
    assert text_of(provider.sent()[-1]["messages"][1]) == "first"
    chatter(graph, 20)
    assert graph.get_state(on("t")).values["summary"]
    assert texts(graph.memory.history("t"))[0] == "A taboo about kayaks."
