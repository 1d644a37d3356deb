"""Each thing that a person can do on the page."""

import base64
import json
import re

import httpx
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from playwright.sync_api import expect

from chatkeep.storage.threads import named
from tests.conftest import every_database
from tests.support.fakes import PIXEL, image, texts
from tests.support.provider import Refusal, job, text_of, usual_answer
from tests.support.servers import chatkeep, wait_until

pytestmark = pytest.mark.slow

REPLY = "Use **this**:\n\n```python\nprint('hi')\n```"


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def say(page, text):
    count = page.locator(".messages article").count()
    page.get_by_role("textbox", name="Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".messages article")).to_have_count(count + 2)
    expect(page.get_by_role("button", name="Send", exact=True)).to_be_visible()


def shown(page):
    return page.locator(".messages .content")


def replying(provider, reply):
    provider.answer = lambda body: reply(body) if job(body) == "reply" else usual_answer(body)


def out_of_credit(body):
    raise Refusal(402, message="Insufficient Balance")


def choose_user(page, name):
    page.get_by_label("User").fill(name)
    page.keyboard.press("Tab")


def from_menu(page, name):
    press(page, "More")
    press(page, name)
    return page.get_by_role("dialog")


@every_database
def test_chatting_editing_and_switching(visit, provider, memory):
    page = visit()
    expect(page.get_by_text("No conversations yet.")).to_be_visible()
    replying(provider, lambda body: REPLY)
    png = {"name": "a.png", "mimeType": "image/png", "buffer": base64.b64decode(PIXEL)}
    page.locator(".composer input[type=file]").set_input_files(png)
    expect(page.locator(".thumbnails img")).to_be_visible()
    say(page, "Look")
    assert provider.bodies[0]["messages"][-1]["content"][1] == image()
    expect(page.locator("article.user img")).to_be_visible()
    expect(page.locator("article strong")).to_have_text("this")
    press(page, "Copy the code")
    assert page.evaluate("navigator.clipboard.readText()") == "print('hi')\n"

    replying(provider, lambda body: "Second.")
    press(page, "Write again")
    expect(page.locator("article.assistant .switcher")).to_have_text("2/2")
    expect(page.get_by_role("button", name="Send", exact=True)).to_be_visible()
    press(page, "Edit")
    page.get_by_role("textbox", name="Edit").fill("Look again")
    page.keyboard.press("Enter")
    expect(page.locator("article.user .switcher")).to_have_text("2/2")
    expect(page.locator(".threads a")).to_contain_text("Look again")
    assert provider.bodies[-1]["messages"][-1]["content"][1] == image()
    press(page.locator("article.user"), "Previous version")
    expect(shown(page)).to_have_text(["Look", "Second."])
    press(page.locator("article.assistant"), "Previous version")
    expect(page.locator("article strong")).to_be_visible()
    page.reload()
    expect(shown(page)).to_have_count(2)
    assert texts(memory.history(memory.threads()[0].thread_id)) == ["Look", REPLY]


def test_a_reply_streams_and_one_that_is_stopped_or_fails_can_be_sent_again(
    visit, provider, memory
):
    page, provider.delay = visit(), 0.05
    replying(provider, lambda body: "**Begun** " + "word " * 2000)
    page.keyboard.type("Hello\n")
    expect(page.locator(".pending strong")).to_have_text("Begun")
    press(page, "Stop")
    expect(page.get_by_role("alert")).to_contain_text("Stopped")

    provider.answer, provider.delay = out_of_credit, 0
    expect(page.get_by_role("button", name="Send", exact=True)).to_be_visible()
    press(page, "Send again")
    expect(page.get_by_role("alert")).to_contain_text("no credit")
    assert memory.threads() == []
    provider.answer = usual_answer
    expect(page.get_by_role("button", name="Send", exact=True)).to_be_visible()
    press(page, "Send again")
    expect(shown(page)).to_have_text(["Hello", "Fine, thank you."])
    expect(page.locator(".pending")).to_be_empty()


def test_a_failed_first_message_is_explained_in_chinese_and_waits_in_the_new_chat(
    visit, provider, memory
):
    memory.append("t", ["Stored.", AIMessage("Yes.")])
    page, provider.answer = visit(locale="zh-CN"), out_of_credit
    page.keyboard.type("Hello\n")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("余额不足.*no credit", re.DOTALL))
    page.get_by_role("link", name="Stored.").click()
    expect(shown(page)).to_have_text(["Stored.", "Yes."])
    page.get_by_role("link", name="新对话").click()
    provider.answer = usual_answer
    press(page, "重新发送")
    expect(shown(page)).to_have_text(["Hello", "Fine, thank you."])


def test_looking_needs_no_model(visit, memory):
    memory.append("t", ["Stored.", AIMessage("Yes.")])
    page = visit("--model", "local:missing.gguf")
    page.get_by_role("link", name="Stored.").click()
    press(page, "Why?")
    expect(page.get_by_role("dialog")).to_contain_text("did not build")
    page.keyboard.press("Escape")
    press(page, "Try a question")
    page.keyboard.type("What was stored?\n")
    expect(page.get_by_role("dialog").locator(".card")).to_contain_text(["Stored.", "What was"])
    page.keyboard.press("Escape")
    page.get_by_role("textbox", name="Message", exact=True).fill("Hello")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("no model file")
    assert len(memory.history("t")) == 2


@pytest.mark.real_model
def test_the_models_download_is_shown(visit, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    page = visit("--model", "local:HuggingFaceTB/SmolLM2-135M-Instruct")
    page.keyboard.type("Say hello.\n")
    expect(page.get_by_text(re.compile(r"Downloading the model, once: \d+ of 269"))).to_be_visible()
    expect(page.locator("article.assistant .markdown")).to_be_visible(timeout=240_000)


def test_browsing_scrolling_and_landing_on_a_search_result(visit, memory):
    with memory.db.transaction():
        for n in range(60):
            memory.append(n, [f"Topic {n}"], "ann" if n % 2 else "bob")
    said = [(HumanMessage, AIMessage)[n % 2](f"Line {n}") for n in range(100_000)]
    said[0], said[54_321] = HumanMessage("Long one"), AIMessage("The parrot is Zanzibar.")
    memory.append("long", said)
    page = visit()
    threads = page.locator(".threads a")
    press(page, "Show more")
    expect(threads).to_have_count(61)
    choose_user(page, "ann")
    expect(threads).to_have_count(30)
    choose_user(page, "")

    page.get_by_role("link", name="Long one").click()
    expect(shown(page).last).to_have_text("Line 99999")
    for _ in range(8):
        first = shown(page).first.inner_text()
        page.locator(".scroller").evaluate("element => element.scrollTop = 0")
        expect(shown(page).first).not_to_have_text(first)
        expect(page.get_by_text(first, exact=True)).to_be_in_viewport()
    numbers = [int(text.split()[1]) for text in shown(page).all_inner_texts()]
    assert numbers == list(range(numbers[0], numbers[0] + 200))
    from_menu(page, "Go to the start")
    expect(shown(page).first).to_have_text("Long one")

    page.keyboard.press("Control+k")
    page.keyboard.type("zanzibar")
    page.locator(".result").click()
    expect(page.locator(".found")).to_contain_text("The parrot is Zanzibar.")
    expect(page.locator(".found")).to_be_in_viewport()
    press(page, "Go to the latest message")
    expect(shown(page).last).to_have_text("Line 99999")

    from_menu(page, "Rename")
    page.keyboard.type("Parrots\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("Parrots")


def test_why_shows_the_request_and_links_to_its_sources(visit, memory):
    memory.append("old", ["The parrot is Zanzibar.", AIMessage("Noted.")], "lin")
    memory.set_fact("home", "Oslo", user_id="lin")
    page = visit()
    choose_user(page, "lin")
    for n in range(6):
        say(page, f"Filler {n}. " * 50)
    wait_until(lambda: named(memory.db, memory.threads()[0].thread_id).notes["summary"])
    say(page, "Which parrot?")
    press(page.locator("article").last, "Why?")
    why = page.get_by_role("dialog")
    expect(why.get_by_role("img", name=re.compile("of 1,000 tokens"))).to_be_visible()
    expect(why.locator(".card")).to_contain_text(["They talked.", "home Oslo", "Zanzibar"])
    why.get_by_role("link", name="Zanzibar").click()
    expect(page.locator(".found")).to_contain_text("The parrot is Zanzibar.")


def test_facts_are_shown_added_corrected_and_deleted(visit, memory):
    page = visit()
    choose_user(page, "lin")
    for text in ("my city is Oslo", "my city is now Lima"):
        say(page, text)
    press(page, "Facts")
    cards = page.get_by_role("dialog").locator(".card")
    expect(cards).to_have_text(
        re.compile(r"city Lima.*“my city is now Lima”.*20\d\d.*Before: Oslo")
    )
    page.keyboard.type("allergy")
    page.keyboard.press("Tab")
    page.keyboard.type("nuts\n")
    expect(cards).to_have_count(2)
    press(cards.last, "Correct")
    page.keyboard.type("peanuts\n")
    expect(cards.last).to_contain_text("Before: nuts")
    press(cards.first, "Delete")
    press(cards.first, "Delete this fact")
    expect(cards.filter(has_text="city Lima")).to_have_count(0)
    assert [(f.key, f.value) for f in memory.facts(user_id="lin")] == [("allergy", "peanuts")]


@every_database
def test_forgetting_a_turn_a_text_a_thread_and_a_user(visit, memory):
    for thread in "abc":
        said = [f"Opening {thread}", "My card is 4111.", "Goodbye"]
        memory.append(thread, [m for text in said for m in (text, AIMessage("OK"))], "lin")
    memory.set_fact("home", "Oslo", user_id="lin")
    page = visit()
    page.get_by_role("link", name="Opening a").click()
    dialog = page.get_by_role("dialog")

    press(page.locator("article").last, "Forget this turn")
    expect(dialog.locator("li")).to_have_text(["Opening a", "You Goodbye", "Assistant OK"])
    press(dialog, "Forget for good")
    expect(shown(page)).to_have_count(4)

    from_menu(page, "Forget a text")
    page.keyboard.type("4111")
    dialog.get_by_label("Where").select_option("Everywhere")
    press(dialog, "Preview")
    expect(dialog).to_contain_text("6 messages, 0 facts and 0 summaries in 3 conversations")
    memory.append("b", ["4111 again"])
    press(dialog, "Forget for good")
    expect(dialog).to_contain_text("changed since the preview")
    assert len(memory.search("4111", user_id="lin")) == 4
    press(dialog, "Forget for good")
    expect(shown(page)).to_have_count(2)
    assert memory.search("4111", user_id="lin") == []

    press(from_menu(page, "Forget this conversation"), "Forget for good")
    expect(page.locator(".threads a")).to_have_count(2)
    page.get_by_role("link", name="Opening b").click()
    expect(shown(page)).to_have_count(4)
    expect(from_menu(page, "Forget everything of lin")).to_contain_text("home Oslo")
    press(dialog, "Forget for good")
    expect(page.get_by_text("No conversations yet.")).to_be_visible()
    assert memory.facts(user_id="lin") == []


def test_a_dropped_export_is_imported_and_a_thread_is_downloaded(visit, memory):
    page = visit()
    said = [{"role": "user", "content": "Imported 你好"}, {"role": "assistant", "content": "Hi"}]
    drop = """([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(drop, ["../chat.json", json.dumps(said)])
    expect(page.get_by_role("dialog")).to_contain_text("Imported 2 messages in 1 conversation.")
    page.evaluate(drop, ["broken.json", '[{"role": "user", '])
    expect(page.get_by_role("dialog").locator("li")).to_contain_text(re.compile("^broken.json"))
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Imported 你好").click()
    expect(shown(page)).to_have_count(2)
    with page.expect_download() as download:
        from_menu(page, "Download as Markdown")
    assert "Imported 你好" in download.value.path().read_text("utf-8")


def test_stored_text_stays_text(visit, provider, memory):
    elsewhere = f"{provider.url}/pixel.png"
    hostile = (
        f"<img src=x onerror=window.ran=1><script>window.ran=1</script> ![a]({elsewhere}) "
        "[b](javascript:window.ran=1) parrot"
    )
    remote = {"type": "image_url", "image_url": {"url": elsewhere}}
    said = HumanMessage([{"type": "text", "text": hostile}, remote], name="<b>x</b>")
    memory.append(hostile, [said, AIMessage(f'{hostile}\n```"><script>\n{hostile}\n```')], hostile)
    memory.set_fact("<i>k</i>", hostile, user_id=hostile)
    page = visit("--model", "x", "--base-url", provider.url, "--budget", "4000")
    page.locator(".threads a").click()
    expect(shown(page).first).to_contain_text(hostile)
    replying(provider, lambda body: hostile)
    say(page, hostile)
    page.get_by_role("searchbox").fill("parrot <img")
    expect(page.locator(".result").first).to_be_visible()

    def assert_inert():
        loose = "body script, img:not([src='icon.svg']), a[href^=javascript], [onerror], body i"
        assert (page.locator(loose).count(), page.evaluate("window.ran")) == (0, None)

    for within, name in ((page, "Facts"), (page.locator("article").last, "Why?")):
        press(within, name)
        expect(page.get_by_role("dialog")).to_contain_text("<script>")
        assert_inert()
        page.keyboard.press("Escape")
    expect(from_menu(page, "Forget this conversation")).to_contain_text("<script>")
    assert_inert()


def test_in_chinese_in_the_dark_on_a_phone_with_an_input_method(visit, provider):
    page = visit(locale="zh-CN", color_scheme="dark", viewport={"width": 360, "height": 700})
    field = page.get_by_role("textbox", name="消息", exact=True)
    field.focus()
    typing = page.context.new_cdp_session(page)
    typing.send("Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2})
    typing.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    typing.send("Input.insertText", {"text": "你好"})
    expect(field).to_have_value("你好")
    replying(provider, lambda body: "```\n" + "long " * 60 + "\n```")
    page.keyboard.press("Enter")
    expect(shown(page)).to_have_count(2)
    assert [text_of(body["messages"][-1]) for body in provider.bodies] == ["你好"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    provider.answer = out_of_credit
    expect(page.get_by_role("button", name="发送", exact=True)).to_be_visible()
    field.fill("长\n" * 40)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="丢弃")).to_be_in_viewport(ratio=1)
    press(page, "丢弃")

    background = "getComputedStyle(document.body).backgroundColor"
    dark = page.evaluate(background)
    press(page, "对话")
    press(page, "浅色或深色")
    assert page.evaluate(background) == "rgb(253, 252, 250)" != dark
    press(page, "English")
    expect(page.get_by_role("button", name="Facts")).to_be_visible()


def test_only_the_printed_link_opens_the_data(serve, browser, memory):
    memory.append("t", ["Private."])
    served = serve()
    good = {"Authorization": f"Bearer {served.secret}"}
    for headers, status in [
        (good, 200),
        ({}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        (good | {"Origin": "https://other.example"}, 403),
        (good | {"Origin": "http://127.0.0.1:1"}, 403),
        (good | {"Host": "other.example"}, 403),
    ]:
        reply = httpx.post(f"{served.url}/api/threads", json={}, headers=headers)
        assert (reply.status_code, "Private" in reply.text) == (status, status == 200)
    for body in (b"{", b'{"limit": 0}', b'{"unknown": 1}'):
        assert (
            httpx.post(f"{served.url}/api/threads", content=body, headers=good).status_code == 400
        )
    page = browser.new_page()
    page.goto(served.url)
    expect(page.get_by_role("alert")).to_contain_text("Open the link")
    page.close()
    taken = chatkeep("ui", "--no-browser", "--port", served.url.rpartition(":")[2])
    assert "Pass another --port" in taken.stderr


def test_what_is_shown_is_always_the_chosen_users(visit, provider, memory):
    memory.append("hers", ["My parrot is Zanzibar.", AIMessage("Noted.")], "alice")
    page = visit()
    choose_user(page, "alice")
    page.locator(".threads a").click()
    expect(shown(page)).to_have_count(2)
    choose_user(page, "bob")
    expect(page.locator(".welcome")).to_contain_text("bob")
    page.evaluate("location.hash = '#thread=hers'")
    expect(page.get_by_role("status")).to_contain_text("alice")
    say(page, "Which parrot?")
    assert "Zanzibar" not in json.dumps(provider.bodies)
    assert [thread.messages for thread in memory.threads("bob")] == [2]
    assert len(memory.history("hers")) == 2


def test_a_failed_first_message_waits_only_for_its_own_user(visit, provider, memory):
    page, provider.answer = visit(), out_of_credit
    choose_user(page, "alice")
    page.get_by_role("textbox", name="Message", exact=True).fill("From Alice")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("no credit")
    provider.answer = usual_answer
    choose_user(page, "bob")
    page.get_by_role("link", name="New chat").click()
    expect(page.locator(".pending")).to_be_empty()
    say(page, "From Bob")
    assert [(t.user_id, t.title) for t in memory.threads()] == [("bob", "From Bob")]
    choose_user(page, "alice")
    expect(page.locator(".pending")).to_contain_text("From Alice")


def test_a_preview_waits_for_no_reply_and_gives_no_thread_away(serve, memory):
    memory.append("t", ["Hello.", AIMessage("Hi.")])
    served, asked = serve(), {"thread": "t", "text": "And?", "user": "bob"}
    with memory.turn("t"):
        headers = {"authorization": f"Bearer {served.secret}"}
        found = httpx.post(f"{served.url}/api/preview", json=asked, headers=headers, timeout=30)
    assert found.json()["request"][-1] == {"role": "user", "text": "And?"}
    assert memory.thread("t").user_id is None
