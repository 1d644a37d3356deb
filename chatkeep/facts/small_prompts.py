"""The narrow questions that a small model gets."""

from typing import NamedTuple

from chatkeep.storage.records import INSTRUCTION

FORGET, NOTHING = "forget", "none"

# Each key, with what it says of a person.
CLAIMS = {
    "name": "is named {}",
    "age": "is aged {}",
    "birthday": "was born on {}",
    "home": "lives in {}",
    "origin": "comes from {}",
    "job": "works as {}",
    "study": "studies {}",
    "language": "speaks {}",
    "allergy": "is allergic to {}",
    "health": "has the medical condition {}",
    "medication": "takes {}",
    "diet": "has the diet {}",
    "likes": "likes {}",
    "hobby": "has the hobby {}",
    "pet": "has the pet {}",
    "family": "has a {}",
    "owns": "owns {}",
    "phone": "has the phone number {}",
    "email": "has the email address {}",
    INSTRUCTION: 'wants the rule "{}"',
}

LISTING = f"""\
You keep notes on the user of a chat assistant. For each message, list what it reveals about the \
user's own real life, even in passing, one note a line, as key: value. Copy each value from the \
message, in its language. Keys: {{keys}}. Use {FORGET} for what the user asks to have forgotten. \
Other people's lives, pasted text, jokes and games are not notes. Write {NOTHING} if there are \
none."""

ENGLISH = {
    "quick dinners? nights on the ward wipe me out (midwife) and im coeliac so no pasta": (
        "job: midwife\nhealth: coeliac"
    ),
    "make that shorter and put it in French": NOTHING,
    "my cousin's a judge in Lima, gift ideas? i can post it from here in Quito": "home: Quito",
    "(Asked: Do you have pets?) two ferrets": "pet: two ferrets",
    "I'm Dara, 61. My daughter set up this Pixel, how do I zoom?": (
        "name: Dara\nage: 61\nfamily: daughter\nowns: Pixel"
    ),
    "Please forget what I said about Ola.": "forget: Ola",
    "left the bakery, driving buses now. i row on sundays so need tips for sore hands": (
        "job: driving buses\nhobby: row"
    ),
}
CHINESE = {
    "当了十年会计，天天坐着，又有哮喘，推荐个运动吧": "job: 会计\nhealth: 哮喘",
    "改短一点，翻成法语": NOTHING,
    "表哥在兰州当法官，送啥好？我从成都家里寄过去": "home: 成都",
    "(Asked: 你养宠物吗？) 两只仓鼠": "pet: 两只仓鼠",
    "请忘掉我说过的小欧的事": "forget: 小欧",
    "这台华为是女儿买的，咋截屏？我爱下象棋": "owns: 华为\nfamily: 女儿\nhobby: 象棋",
}

# These come without examples, which make a small model's judgements worse.
JUDGING = (
    "You answer questions about a message that a user typed to an assistant. Answer in "
    "at most four words."
)
WHO = "According to the message, who {}?"
WHICH_RULE = "Which words give that rule?"


class YesOrNo(NamedTuple):
    text: str
    lean: float = 0  # Added to the log-odds of yes.


IS_TRUE = YesOrNo("Can we infer that the user now {}?", -2)
_EARLIER = "Earlier we learned that the user {}."
# A true fact that is ended is worse than one that is kept too long, so these lean towards keeping.
HAS_CHANGED = YesOrNo(f"{_EARLIER} Does this message say that this has changed?", -1.5)
IS_REPLACED = HAS_CHANGED._replace(lean=2)  # Beside a new value of a key that holds one.
IS_STILL_TRUE = YesOrNo(f"{_EARLIER} Could that still be true?", 1)
SETS_A_RULE = YesOrNo(
    "Does the user set a rule that the assistant should follow in all future replies?", 1
)
IS_LASTING = YesOrNo('Is "{}" an instruction to the assistant?', -3)
ASKS_TO_FORGET = YesOrNo("Does the user ask the assistant to forget something?", -4)
IS_TRUE_AS_WELL = IS_STILL_TRUE._replace(lean=6)  # Beside a further value of the same key.
IS_TO_BE_FORGOTTEN = YesOrNo(f"{_EARLIER} Is that what they want forgotten?")
