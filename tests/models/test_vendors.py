"""The real LangChain model of each vendor, beside `create_agent` as a control."""

import hashlib
import itertools
import json
import re
import sys

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.tools import tool
from langchain_openai import AzureChatOpenAI
from langgraph.types import Command, interrupt

from chatkeep import errors
from tests.conftest import every_backend
from tests.forget.test_forget import everything_stored
from tests.support import vendors
from tests.support.fakes import PIXEL, Fake, texts
from tests.support.vendors import KEY, SIGNATURE, VENDORS, StandIn, claude, text_block

PICTURE = {"type": "image", "base64": PIXEL, "mime_type": "image/png"}
MARKER = {"cache_control": {"type": "ephemeral"}}
WRAPPERS = {
    "plain": lambda model: model,
    "bind": lambda model: model.bind(stop=["END"]),
    "retry": lambda model: model.with_retry(stop_after_attempt=1),
    "fallbacks": lambda model: model.with_fallbacks([model]),
}

each_vendor = pytest.mark.parametrize("vendor", VENDORS.values(), ids=VENDORS)


@pytest.fixture
def server():
    with StandIn() as server:
        yield server


@pytest.fixture
def connect(make):
    return lambda model, **options: make(model, memory_model=Fake(), **options)


@tool
def weather(city: str):
    """The weather in a city."""
    return "Sunny."


def unhinted(value):
    if isinstance(value, dict):
        hints = "cache_control", "prompt_cache_key"
        return {key: unhinted(item) for key, item in value.items() if key not in hints}
    if not isinstance(value, list):
        return value
    items = [unhinted(i) for i in value if not (isinstance(i, dict) and "cachePoint" in i)]
    is_text = len(items) == 1 and isinstance(items[0], dict) and set(items[0]) == {"type", "text"}
    return items[0]["text"] if is_text else items


def comparable(bodies):
    """Without random ids, cache hints and the date, which are all that memory adds at first."""
    text = re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", "ID", json.dumps(unhinted(bodies), indent=1))
    return re.sub(r"\\n\\nToday is \w+ [\d-]+\.", "", text)


def assert_same_as_create_agent(server, graph, agent, script, said):
    sent = []
    for run in (
        lambda: agent.invoke({"messages": [said]}),
        lambda: graph.invoke([said], thread_id="t"),
    ):
        server.play(*script)
        reply = run()["messages"][-1].text
        sent.append((reply, comparable(server.bodies)))
        server.bodies.clear()
    assert sent[0] == sent[1]
    return sent[1][1]


@each_vendor
@pytest.mark.parametrize("version", [{}, {"output_version": "v1"}], ids=["default", "v1"])
def test_a_tool_loop_sends_what_create_agent_sends(connect, server, vendor, version):
    model, options = (
        vendor.model(server.url, **version),
        {"tools": [weather], "system_prompt": "Hi."},
    )
    # `create_agent` tells calls and replies apart by their ids.
    again = json.loads(re.sub(r'"(resp|call|toolu)_\d"', r'"\1_2"', json.dumps(vendor.call)))
    graph = connect(model, read_tool=False, **options)
    script = [vendor.call, again, vendor.say("Fine.")]
    sent = assert_same_as_create_agent(
        server, graph, create_agent(model, **options), script, HumanMessage("Go")
    )
    assert (SIGNATURE in sent) == (SIGNATURE in str(vendor.call))

    server.play(vendor.say("Welcome."))
    assert graph.invoke("Thanks", thread_id="t")["messages"][-1].text == "Welcome."
    assert all(text in str(server.bodies) for text in ("Sunny.", "Fine.", "Paris"))


@pytest.mark.parametrize("name", ["anthropic", "responses", "gemini", "bedrock"])
def test_a_tools_image_reaches_the_model(connect, server, name):
    @tool("weather")
    def chart(city: str):
        """Draws the weather."""
        return [text_block("A chart."), PICTURE]

    vendor, options = VENDORS[name], {"tools": [chart], "system_prompt": "Hi."}
    model, script = vendor.model(server.url), [vendor.call, vendor.say("Fine.")]
    agent, graph = create_agent(model, **options), connect(model, read_tool=False, **options)
    assert PIXEL[:20] in assert_same_as_create_agent(
        server, graph, agent, script, HumanMessage("Go")
    )


DATA = "UEFZTE9BRFBBWUxP"


@pytest.mark.parametrize(
    ("name", "block"),
    [
        (
            "anthropic",
            {
                "type": "document",
                "source": {"type": "base64", "media_type": "application/pdf", "data": DATA},
            },
        ),
        (
            "anthropic",
            {"type": "search_result", "source": "kb", "title": "t", "content": [text_block(DATA)]},
        ),
        ("gemini", {"type": "media", "mime_type": "application/pdf", "data": DATA}),
        (
            "bedrock",
            {
                "type": "document",
                "document": {"format": "txt", "name": "d", "source": {"text": DATA}},
            },
        ),
        ("responses", {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}"}),
        ("openai", {"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{DATA}"}}),
    ],
)
def test_a_vendors_own_block_is_sent_in_its_turn_and_the_next(connect, server, name, block):
    model, script = VENDORS[name].model(server.url), [VENDORS[name].say("Fine.")]
    graph, agent = connect(model, system_prompt="Hi."), create_agent(model, system_prompt="Hi.")
    assert DATA in assert_same_as_create_agent(server, graph, agent, script, HumanMessage([block]))
    server.play(*script)
    graph.invoke("And page two?", thread_id="t")
    assert DATA in str(server.bodies)


def test_a_block_that_nobody_knows_yet_is_passed_on(graph, model):
    graph.invoke([{"type": "hologram", "data": DATA}], thread_id="t")
    assert model.last[-1].content == [{"type": "hologram", "data": DATA}]


@pytest.mark.parametrize("version", [{}, {"output_version": "v1"}])
def test_earlier_responses_keep_their_phase(connect, server, version):
    vendor = VENDORS["responses"]
    server.play(vendor.call, vendor.say("Fine."), vendor.say("Welcome."))
    graph = connect(vendor.model(server.url, **version), tools=[weather])
    for text in ("Go", "Thanks"):
        graph.invoke(text, thread_id="t")
    phases = [item["phase"] for item in server.bodies[-1]["input"] if "phase" in item]
    assert phases == ["commentary", "final_answer"]


def test_citations_do_not_break_up_an_earlier_reply(connect, server):
    server.answer = lambda body: claude(
        text_block("It takes "), text_block("14 days"), text_block(".")
    )
    graph = connect(VENDORS["anthropic"].model(server.url))
    graph.invoke("How long?", thread_id="t")
    assert graph.preview("Thanks", thread_id="t")[2].text == "It takes 14 days."


DETAILS = [{"type": "reasoning.text", "index": 0, "format": "v1", "text": "Hm.", "signature": "S"}]
EXTRAS = {
    "gemini": {
        "tool_calls": [vendors.function_call(extra_content={"google": {"thought_signature": "S"}})]
    },
    "openrouter": {
        "tool_calls": [vendors.function_call()],
        "reasoning": "Hm.",
        "reasoning_details": DETAILS,
    },
    "kimi": {"tool_calls": [vendors.function_call()], "reasoning_content": "Hm."},
}


def as_stream(reply):
    message = dict(reply["choices"][0]["message"])
    deltas = [message]
    if message.pop("reasoning_details", None):
        pieces = ({"text": "H"}, {"text": "m."}, {"signature": "S"})
        header = {"type": "reasoning.text", "index": 0, "format": "v1"}
        deltas[:0] = [
            {"role": "assistant", "reasoning_details": [header | piece]} for piece in pieces
        ]
    message["tool_calls"] = [call | {"index": 0} for call in message.get("tool_calls", ())]
    ending = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    return [*({"choices": [{"delta": delta}]} for delta in deltas), ending]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("extras", EXTRAS.values(), ids=EXTRAS)
def test_what_a_compatible_server_adds_is_sent_back_as_received(connect, server, extras, streamed):
    script = [vendors.chat_completion(None, **extras), vendors.chat_completion("Fine.")]
    server.play(*(map(as_stream, script) if streamed else script))
    graph = connect("m", base_url=server.url, tools=[weather])
    list(graph.stream("Go", thread_id="t", stream_mode="messages" if streamed else "values"))
    assert server.bodies[1]["messages"][2] == {"role": "assistant", "content": None, **extras}


REFUSED, BROKEN = errors.RefusedError, errors.IncompleteReplyError
HALF = vendors.output_message("Half")
BAD_ENDINGS = [
    ("openai", vendors.chat_completion("Half", "content_filter"), REFUSED),
    ("openai", vendors.chat_completion(None, refusal="No."), REFUSED),
    ("openai", vendors.chat_completion("Half", "sensitive"), REFUSED),
    ("openai", vendors.chat_completion("Half", "error"), BROKEN),
    ("openai", vendors.chat_completion("Half", "abort"), BROKEN),
    ("deepseek", vendors.chat_completion("Half", "aborted"), BROKEN),
    (
        "responses",
        vendors.response(
            HALF, status="incomplete", incomplete_details={"reason": "content_filter"}
        ),
        REFUSED,
    ),
    (
        "responses",
        vendors.response(HALF | {"content": [{"type": "refusal", "refusal": "No."}]}),
        REFUSED,
    ),
    (
        "responses",
        vendors.response(status="failed", error={"code": "server_error", "message": "x"}),
        errors.ModelError,
    ),
    ("anthropic", claude(text_block("Half"), stop="refusal"), REFUSED),
    ("gemini", vendors.gemini(finish="SAFETY"), REFUSED),
    ("gemini", vendors.gemini(finish="RECITATION"), REFUSED),
    ("gemini", vendors.gemini(finish="MALFORMED_FUNCTION_CALL"), BROKEN),
    ("gemini", {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}, REFUSED),
    ("bedrock", vendors.bedrock({"text": "Half"}, stop="guardrail_intervened"), REFUSED),
    ("ollama", vendors.ollama("Half", done=False), BROKEN),
]
CUT_STREAMS = {
    "openai": [{"choices": [{"delta": {"role": "assistant", "content": "Half"}}]}],
    "anthropic": [
        {"type": "message_start", "message": claude(stop=None)},
        {"type": "content_block_start", "index": 0, "content_block": text_block("Half")},
    ],
    "gemini": [{"candidates": [{"content": {"role": "model", "parts": [{"text": "Half"}]}}]}],
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize(
    ("name", "reply", "expected"), [*BAD_ENDINGS, *((n, s, BROKEN) for n, s in CUT_STREAMS.items())]
)
def test_a_reply_that_ends_badly_fails_the_turn(connect, server, name, reply, expected, wrap):
    server.answer = lambda body: reply
    graph = connect(wrap(VENDORS[name].model(server.url)))
    with pytest.raises(expected):
        list(
            graph.stream(
                "hi", thread_id="t", stream_mode="messages" if isinstance(reply, list) else "values"
            )
        )
    assert graph.memory.threads() == []


def test_a_reply_that_the_provider_pauses_is_continued(connect, server):
    server.play(claude(text_block("Searching. "), stop="pause_turn"), claude(text_block("Found.")))
    graph = connect(VENDORS["anthropic"].model(server.url))
    graph.invoke("News?", thread_id="t")
    assert texts(graph.memory.history("t")) == ["News?", "Searching. Found."]


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        (
            "openai",
            400,
            "The decoder prompt (length 2000) is longer than the maximum model length of 1500.",
        ),
        (
            "openai",
            400,
            "The input (2000 tokens) is longer than the model's context length (1500 tokens).",
        ),
        (
            "openai",
            429,
            "Request too large for m on tokens per min (TPM): Limit 1500, Requested 2000.",
        ),
        (
            "ollama",
            400,
            "the prompt is longer than the context length currently available to the model",
        ),
        (
            "ollama",
            400,
            "input length (2000 tokens) exceeds the model's maximum context length (1500 tokens)",
        ),
        ("anthropic", 400, "prompt is too long: 2000 tokens > 1500 maximum"),
        (
            "gemini",
            400,
            "The input token count (2000) exceeds the maximum number of tokens allowed (1500).",
        ),
        ("bedrock", 400, "Input is too long for requested model."),
    ],
)
def test_too_long_in_any_vendors_words_is_recovered_from(connect, server, name, status, message):
    vendor = VENDORS[name]
    server.answer = lambda b: (
        vendor.error(status, message) if len(str(b)) > 6000 else vendor.say("Fine.")
    )
    graph = connect(vendor.model(server.url), budget=8000)
    graph.memory.append("t", [(role, "some words here " * 40) for role in ("user", "ai") * 10])
    assert graph.invoke("hi", thread_id="t")["messages"][-1].text == "Fine."
    assert len(server.bodies) > 1 and "some words" in str(server.bodies[-1])


@each_vendor
def test_a_rejected_image_does_not_block_the_thread(connect, server, vendor):
    server.answer = lambda b: (
        vendor.error(400, "Bad image") if PIXEL[:20] in str(b) else vendor.say("Fine.")
    )
    graph = connect(vendor.model(server.url))
    graph.memory.append("t", [HumanMessage([text_block("See"), PICTURE]), AIMessage("Nice.")])
    graph.invoke("hi", thread_id="t")
    assert "[image]" in str(server.bodies[-1])


def test_moderation_with_status_403_is_not_blamed_on_the_key(connect, server):
    server.play(
        vendors.openai_error(403, "The model requires moderation and your input was flagged")
    )
    with pytest.raises(errors.RefusedError):
        connect("m", base_url=server.url).invoke("hi", thread_id="t")


@pytest.mark.parametrize(
    ("model", "variable"),
    [
        (VENDORS["deepseek"].model, "DEEPSEEK_API_KEY"),
        (VENDORS["anthropic"].model, "ANTHROPIC_API_KEY"),
        (VENDORS["gemini"].model, "GOOGLE_API_KEY"),
        (
            lambda url: AzureChatOpenAI(azure_endpoint=url, api_key=KEY, api_version="v"),
            "AZURE_OPENAI_API_KEY",
        ),
    ],
)
def test_a_bad_key_names_its_own_variable(connect, server, model, variable):
    server.play(vendors.openai_error(401, f"Bad key {KEY}", code=401))
    with pytest.raises(errors.AuthenticationError, match=f"Check {variable}") as raised:
        connect(model(server.url)).invoke("hi", thread_id="t")
    assert KEY not in str(raised.value)


def test_any_other_name_goes_to_init_chat_model(connect, server, monkeypatch):
    server.play(VENDORS["anthropic"].say("Fine."))
    graph = connect("anthropic:claude-sonnet-4-5", base_url=server.url, api_key=KEY, budget=900)
    graph.settings.model.chat.max_tokens = 99  # Its SDK refuses a long reply without a stream.
    assert graph.invoke("hi", thread_id="t")["messages"][-1].text == "Fine."
    monkeypatch.setitem(sys.modules, "langchain_groq", None)
    with pytest.raises(errors.MissingExtraError, match=r"pip install .*langchain-groq"):
        connect("groq:llama")


def test_one_vendors_key_is_not_given_to_anothers_memory_model(make, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "googles")
    graph = make(
        "anthropic:claude-sonnet-4-5", api_key=KEY, memory_model="google_genai:gemini-3-pro-preview"
    )
    assert graph.memory.settings.memory_model.chat.google_api_key.get_secret_value() == "googles"


@pytest.mark.parametrize(("options", "budget"), [({}, 1024), ({"budget": 8000}, 1536)])
def test_chat_ollama_gets_a_budget_that_fits_its_window(connect, server, options, budget):
    server.play(vendors.ollama("Fine."))
    graph = connect(VENDORS["ollama"].model(server.url, num_ctx=2048), **options)
    graph.invoke("hi", thread_id="t")
    assert graph.memory.explain("t").budget == budget


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_bound_arguments_and_server_tools_are_kept_beside_tools(connect, server, wrap):
    search, fetch = ({"type": f"web_{n}_20250305", "name": f"web_{n}"} for n in ("search", "fetch"))
    server.play(VENDORS["anthropic"].say("Fine."))
    model = VENDORS["anthropic"].model(server.url).bind_tools([search]).bind(service_tier="auto")
    connect(wrap(model), tools=[weather, fetch]).invoke("hi", thread_id="t")
    (body,) = server.bodies
    names = [tool["name"] for tool in body["tools"]]
    assert names == ["web_search", "read_memory", "weather", "web_fetch"]
    assert body["service_tier"] == "auto"


@pytest.mark.parametrize(
    ("name", "marker", "places"),
    [("anthropic", "cache_control", [0, 3, 5]), ("bedrock", "cachePoint", [0, 4, 5])],
)
def test_the_stable_prefix_is_marked_for_caching(connect, server, name, marker, places):
    server.answer = lambda body: VENDORS[name].say("Fine.")
    graph = connect(VENDORS[name].model(server.url))
    for text in "abc":
        graph.invoke(text, thread_id="t")
    body = server.bodies[-1]
    parts = body["system"], *body["messages"]
    assert [index for index, part in enumerate(parts) if marker in str(part)] == places
    assert marker not in str(graph.memory.history("t"))


def test_the_callers_own_markers_are_kept_and_none_is_added(connect, server):
    server.answer = lambda body: VENDORS["anthropic"].say("Fine.")
    rules = SystemMessage([text_block("Rules.") | MARKER])
    prompt = ChatPromptTemplate([rules, MessagesPlaceholder("messages")])
    graph = connect(VENDORS["anthropic"].model(server.url), system_prompt=prompt, budget=300)
    for n in range(12):
        graph.invoke(
            [text_block(f"Timetable {n}, at some length, in words.") | MARKER], thread_id="t"
        )
    body = server.bodies[-1]
    assert body["system"][0] == rules.content[0] and "Notes on" in str(body["system"][2])
    assert str(body).count("cache_control") == 2 and "cache_control" in str(body["messages"][-1])


def signing(steps):
    """Claude's signature covers all that came before the thinking."""

    def digest(body, messages):
        return hashlib.sha1(
            json.dumps(unhinted([body.get("system"), messages])).encode()
        ).hexdigest()

    def answer(body):
        messages, signed = body["messages"], 0
        for index, message in enumerate(messages):
            if isinstance(message["content"], list) and "signature" in message["content"][0]:
                signed += 1
                if message["content"][0]["signature"] != digest(body, messages[:index]):
                    return VENDORS["anthropic"].error(400, "Invalid `signature` in `thinking`")
        if (number := next(numbers)) >= steps:
            return claude(text_block(f"Done after {signed}."))
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": digest(body, messages)}
        call = {"type": "tool_use", "id": f"t{number}", "name": "page", "input": {"n": number}}
        return claude(thinking, call)

    numbers = itertools.count()
    return answer


@pytest.mark.parametrize("kind", ["graph", "middleware"])
@pytest.mark.parametrize("turns", [0, 60])
def test_thinking_is_kept_until_a_compaction_and_never_refused(open_front, server, kind, turns):
    @tool
    def page(n: int):
        """A long page."""
        return f"Some plain words of page {n}. " * 150

    server.answer = signing(20)
    model = VENDORS["anthropic"].model(server.url)
    front = open_front(kind, model, tools=[page], budget=8000, memory_model=Fake())
    front.memory.append("t", [(role, "Plain words. " * 40) for role in ("user", "ai") * turns])
    assert front.say("Look up plain words").text.startswith("Done")
    assert len(server.bodies) == 21
    kept = [json.dumps(body).count('"signature"') for body in server.bodies]
    assert all(later in (0, earlier + 1) for earlier, later in itertools.pairwise(kept))
    assert 3 <= kept.count(0) <= 10
    assert front.memory.explain("t").tokens <= 8000


@every_backend
@pytest.mark.parametrize("forgotten", [False, True])
def test_a_resumed_loop_extends_it_too_unless_a_part_was_forgotten(connect, server, forgotten):
    @tool
    def page(n: int):
        """Asks first."""
        return interrupt("May I?")

    server.answer = signing(1)
    graph = connect(VENDORS["anthropic"].model(server.url), tools=[page])
    graph.memory.append("old", ["my parrot is Zanzibar"], "u")
    graph.invoke("Which parrot?", thread_id="t", user_id="u")
    graph.summarize("old")  # A new request would now hold a fact.
    if forgotten:
        graph.memory.forget("old")
        assert b"Zanzibar" not in everything_stored(graph)
    graph = connect(VENDORS["anthropic"].model(server.url), tools=[page])
    reply = graph.invoke(Command(resume="yes"), thread_id="t")["messages"][-1]
    assert reply.text == f"Done after {int(not forgotten)}."
    assert graph.memory.db.value("SELECT count(paused_request) FROM chatkeep_threads") == 0
