"""Recall and search by time."""

from datetime import UTC, date, datetime, timedelta

import pytest

from chatkeep import UsageError
from chatkeep.search.periods import named_periods
from tests.conftest import every_backend
from tests.search.test_recall import dated
from tests.support.fakes import texts

WEDNESDAY = date(2026, 3, 18)


@pytest.mark.parametrize(
    ("phrases", "periods"),
    [
        ("three days ago|3 days back|三天前|3天之前|大前天", "03-15"),
        ("a few days ago|几天前", "03-13/03-16"),
        ("yesterday|last night|昨晚", "03-17"),
        ("the day before yesterday|前天", "03-16"),
        ("earlier today|今天早上", "03-18"),
        ("last Friday|on Friday|上周五|上个星期五|周五", "03-13"),
        ("last Monday", "03-09 03-16"),
        ("上周一", "03-09"),
        ("上上周日", "03-08"),
        ("over the weekend|last weekend|上周末|周末", "03-14/03-15"),
        ("last week|上周|上个星期", "03-08/03-16"),
        ("two weeks ago|两周前|两个星期前", "02-27/03-11"),
        ("the past ten days|the last 10 days|最近十天", "03-08/03-18"),
        ("前两天", "03-14/03-18"),
        ("last month|上个月", "02-01/02-28"),
        ("three months ago|三个月前", "2025-11-21/01-10"),
        ("last year|去年|a year ago|in 2025|2025年", "2025-01-01/2025-12-31"),
        ("前年", "2024-01-01/2024-12-31"),
        ("May last year|去年五月|May 2025", "2025-05-01/2025-05-31"),
        ("last summer|去年夏天", "2025-06-01/2025-08-31"),
        ("8 May 2023|2023年五月八号|2023-05-08", "2023-05-08"),
        ("next Friday|下周五|每周五|tomorrow|a 3 day pass|May I ask|31 February 2023|目前年底", ""),
    ],
)
def test_what_a_phrase_means(phrases, periods):
    for phrase in phrases.split("|"):
        found, _ = named_periods(f"Hm, {phrase}?", WEDNESDAY)
        ends = ("/".join(dict.fromkeys(map(str, period[:2]))) for period in found)
        assert " ".join(ends).replace("2026-", "") == periods, phrase


def ago(days):
    return (datetime.now() - timedelta(days)).isoformat()


def ask(graph, question):
    return graph.preview(question, thread_id="new", user_id="u")[-1].text


@every_backend
@pytest.mark.parametrize(
    "question", ["What did we talk about three days ago?", "我们三天前聊了什么？"]
)
def test_a_day_is_recalled_though_the_words_match_others(make, question):
    graph = make(budget=1000)
    noise = [dated(f"We talk of three days, 聊了三天, {n} ago.", ago(200)) for n in range(200)]
    graph.memory.append("noise", noise, "u")
    for days in range(2, 5):
        graph.memory.append(days, [dated(f"I painted fence number {days}.", ago(days))], "u")
    assert "I painted fence number 3." in ask(graph, question)


def test_a_question_about_a_period_draws_on_all_of_it(make):
    graph, year = make(budget=1500), date.today().year - 1
    for month in range(1, 13):
        count = 300 if month == 12 else 10
        said = [f"I finished task {n} of month {month}." for n in range(count)]
        times = (f"{year}-{month:02}-{1 + n % 28:02}T12:00" for n in range(count))
        graph.memory.append(month, list(map(dated, said, sorted(times))), "u")
    sent = ask(graph, "What happened last year?")
    assert [month for month in range(1, 13) if f"of month {month}." not in sent] == []


def test_days_are_those_of_the_users_zone(make):
    graph = make(budget=400, timezone="Asia/Tokyo")
    for day, text in ((7, "We painted the fence."), (8, "We mowed the lawn.")):
        graph.memory.append("t", [dated(text, f"2023-05-0{day}T20:00:00+00:00")], "u")
    assert "[2023-05-08 Monday, other chat 1]\nuser: We painted" in ask(graph, "On 8 May 2023?")
    found = graph.memory.search("", user_id="u", since="2023-05-08", until="2023-05-08")
    assert texts(found) == ["We painted the fence."]


@every_backend
def test_search_takes_a_range(graph):
    said = [dated(f"kayak {day}", f"2024-02-0{day}T12:00:00") for day in (1, 2, 3)]
    graph.memory.append("t", [*said, *(f"kayak, kayak {n}" for n in range(1500))])

    def found(**days):
        return sorted(texts(graph.memory.search("kayak", "t", **days)))

    assert found(since="2024-02-02", until=date(2024, 2, 3)) == ["kayak 2", "kayak 3"]
    assert found(until=datetime(2024, 2, 1, tzinfo=UTC)) == ["kayak 1"]
    with pytest.raises(UsageError, match="since must be a date, as in"):
        found(since="a while back")
    with pytest.raises(UsageError, match="later than until"):
        found(since="2024-02-02", until="2024-02-01")
