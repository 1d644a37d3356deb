"""Recall in Chinese, and among 1,000-token replies.

The cases are model-written and model-labelled, and the talk around them is generated.
"""

import random
from collections.abc import Callable

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from benchmarks.common import Prose, conclude, table
from benchmarks.data import Conversation
from benchmarks.evidence import (
    last_messages,
    percent,
    plain_bm25,
    score,
    with_chatkeep,
)

# What the user once said, and a later question that needs it.
CHINESE = [
    ("我家的猫叫团子，今年三岁了。", "我的猫多大了？"),
    ("我对花生过敏，吃了会起疹子。", "点菜的时候我有什么过敏要注意？"),
    ("上个月我从北京搬到了成都高新区。", "我现在搬到哪个城市了？"),
    ("我妹妹在深圳做护士，经常上夜班。", "妹妹的工作是什么来着？"),
    ("项目的数据库用的是PostgreSQL 15，部署在阿里云。", "我们项目用哪个数据库？"),
    ("房租每个月四千五，十五号之前要交。", "每月几号交房租？"),
    ("女儿的钢琴课改到周六上午十点了。", "钢琴课是什么时间？"),
    ("医生说我的血压偏高，让我少吃盐。", "医生给过我什么建议？"),
    ("我打算明年春天去京都看樱花。", "明年的旅行打算去哪儿？"),
    ("车停在地下二层，车位号是B217。", "我的车位是多少号？"),
    ("老板姓欧阳，不喜欢太长的周报。", "给老板写周报要注意什么？"),
    ("我的毕业论文写的是宋代茶文化。", "论文题目是关于什么的？"),
    ("爸爸的生日是农历八月初三。", "什么时候给爸爸过生日？"),
    ("买电脑的预算最多八千块。", "我能花多少钱买电脑？"),
    ("我每天早上六点起来跑五公里。", "我一般跑步跑多远？"),
    ("登录接口的超时时间设成了三十秒。", "登录超时是几秒？"),
    ("我不喝咖啡，只喝乌龙茶。", "我平时爱喝什么茶？"),
    ("护照明年三月就要过期了。", "我的护照还能用多久？"),
    ("我老公是湖南人，特别能吃辣。", "我丈夫的老家在哪里？"),
    ("我的膝盖去年做过手术，不能爬山。", "我适合去爬山吗？"),
]
CHINESE_PARTS = (
    "今天 昨天 这周 最近 周末 明年 上个月 早上".split(),
    "同事 朋友 邻居 老板 医生 妹妹 客户 老师".split(),
    "说起了 问到了 想了解 在研究 抱怨了 推荐了".split(),
    "数据库索引 旅行保险 城市交通 电脑散热 工作安排 生日蛋糕 跑步鞋 论文格式 房价走势 茶叶保存 "
    "接口文档 考试时间 停车收费 项目预算 猫粮价格 点菜技巧".split(),
    "，你有什么建议？ ，能简单讲讲吗？ ，我不太懂。 ，要注意什么？".split(),
)
ENGLISH = [
    ("Our staging database listens on port 6543.", "Which port does the staging database use?"),
    ("I am allergic to penicillin.", "Do I have any drug allergies?"),
    ("The release is planned for the ninth of March.", "When do we plan to release?"),
    ("My manager wants reports on one page.", "How long should the report for my manager be?"),
    ("We rotate the signing key every ninety days.", "How often is the signing key rotated?"),
    ("The flaky test is test_checkout_retry.", "What was that flaky test called?"),
    ("My daughter starts school in September.", "When does my daughter start school?"),
    ("The cache budget is two gigabytes per worker.", "How much cache may a worker use?"),
    ("I type on a split keyboard because of my wrist.", "Why did I change my keyboard?"),
    ("Invoices go to the Rotterdam office.", "Where should I send the invoice?"),
    ("The backup job runs at three in the morning.", "What time is the backup?"),
    ("We dropped Kafka because nobody could operate it.", "Why are we not using Kafka?"),
    ("My laptop has only sixteen gigabytes of memory.", "How much memory is in my laptop?"),
    ("The client insists on a dark theme.", "Which theme does the client want?"),
    ("parse_header crashes on empty input.", "What makes parseHeader crash?"),
    ("My wife teaches chemistry.", "What is my spouse's job?"),
]
ENGLISH_PARTS = (
    "In practice,|As a rule,|Before a release,|On staging,|For a client,|Over time,".split("|"),
    "the database|a worker|the cache|each test|the report|a backup|the key|the header".split("|"),
    "should use|can change|may crash|will need|often hides|tends to send".split("|"),
    "more memory.|another port.|a long plan.|the wrong theme.|a new job.|an old invoice.".split(
        "|"
    ),
)
_prose = Prose(6)


def conversation(
    cases: list[tuple[str, str]],
    sentence: Callable[[random.Random], str],
    turns: int,
    reply_sentences: int,
    inside_replies: bool = False,
) -> Conversation:
    pick = random.Random(0)
    inputs = [sentence(pick) for _ in range(turns)]
    replies = [[sentence(pick) for _ in range(reply_sentences)] for _ in range(turns)]
    for turn, (said, _) in zip(pick.sample(range(turns * 3 // 4), len(cases)), cases, strict=True):
        if inside_replies:
            replies[turn].insert(pick.randrange(reply_sentences), said)
        else:
            inputs[turn] = said
    messages: list[BaseMessage] = []
    for text, reply in zip(inputs, replies, strict=True):
        messages += [HumanMessage(text), AIMessage(" ".join(reply))]
    return Conversation(messages, [(question, [said]) for said, question in cases])


def chinese(pick: random.Random) -> str:
    return "".join(map(pick.choice, CHINESE_PARTS))


def english(pick: random.Random) -> str:
    """One sentence in ten is made of the questions' own words, to mislead."""
    return " ".join(map(pick.choice, ENGLISH_PARTS)) if pick.random() < 0.1 else _prose(55)


def main() -> None:
    sets = {
        "Chinese": conversation(CHINESE, chinese, 600, 2),
        "Chinese, long replies": conversation(CHINESE, chinese, 150, 50),
        "Long replies, said by the user": conversation(ENGLISH, english, 150, 70),
        "Long replies, said inside one": conversation(
            ENGLISH, english, 150, 70, inside_replies=True
        ),
    }
    methods = (last_messages, plain_bm25, with_chatkeep())
    found = {name: [percent([score(m, talk)]) for m in methods] for name, talk in sets.items()}
    table(
        ("", "Questions", "Last messages", "Plain BM25", "chatkeep"),
        (
            (name, len(sets[name].questions), *(f"{p:.0f}%" for p in row))
            for name, row in found.items()
        ),
    )
    targets = dict(zip(found, (100, 95, 100, 75), strict=True))
    conclude({f"{name}: {least}%": found[name][2] >= least for name, least in targets.items()})


if __name__ == "__main__":
    main()
