"""The two narrow questions that the memory model is asked about facts."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

OTHER = "other"
USUAL_KEYS = dict.fromkeys(
    """
    name age birthday home origin job employer school language allergy health medication diet likes
    dislikes hobby pet family vehicle phone email plan
    """.split(),
    "",
)
OF_RELATIVES = ("family", "pet")
# A person has one of each at a time, so a change of it ends the old value.
HOLD_ONE = frozenset("name age birthday home city address job employer school phone email".split())


class Question(NamedTuple):
    instructions: SystemMessage
    examples: list[BaseMessage]  # Without these, small models fill in the names of the fields.
    schema: dict[str, Any]


def _examples(name: str, pairs: Mapping[str, Any]) -> list[BaseMessage]:
    answers = {said: json.dumps({name: found}, ensure_ascii=False) for said, found in pairs.items()}
    return [m for said, text in answers.items() for m in (HumanMessage(said), AIMessage(text))]


def _object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


_STATED = {
    "I weld ships for a living. I keep two ferrets": {"job": "weld ships", "pet": "two ferrets"},
    "That was a long day": {},
    "I relocated to Quito in May": {"home": "Quito"},
    "I'm Dara. I take statins for my heart condition": {
        "name": "Dara",
        "medication": "statins",
        "health": "heart condition",
    },
    "(Asked: Any food allergies?) Sesame": {"allergy": "Sesame"},
    "The best film of all is Alien, I think": {"likes": "Alien"},
    "我是会计。我家在成都。我对芒果过敏": {"job": "会计", "home": "成都", "allergy": "芒果"},
    "I am 61. I'm a judge now": {"age": "61", "job": "judge"},
}


def what_is_stated(keys: Mapping[str, str] | None, only_listed: bool) -> Question:
    """With `only_listed`, the schema allows no key of the model's own making."""
    listed = ", ".join(
        f"{key} ({about})" if about else key for key, about in (keys or USUAL_KEYS).items()
    )
    rest = (
        f"Use {OTHER} for anything else."
        if keys or only_listed
        else "If none fits, make up a short one."
    )
    instructions = (
        "List the lasting facts that the user states about themselves. Skip other people, "
        "quotations, games, suppositions and secrets. Do not answer the messages.\n"
        f"Keys: {listed}. {rest}\n"
        'Reply in JSON, as {"facts": [{"key": ..., "value": ...}]}, with one value in each. Copy '
        "each value from the user's words."
    )
    pairs = {
        said: [
            {"key": k if k in (keys or USUAL_KEYS) else OTHER, "value": v} for k, v in found.items()
        ]
        for said, found in _STATED.items()
    }
    key = {"enum": [*(keys or USUAL_KEYS), OTHER]} if keys or only_listed else {"type": "string"}
    fact = _object(key=key, value={"type": "string", "maxLength": 80})
    # A small model that follows a schema may otherwise repeat itself without end.
    most = {"maxItems": 6} if only_listed else {}
    schema = _object(facts={"type": "array", "items": fact, **most})
    return Question(SystemMessage(instructions), _examples("facts", pairs), schema)


def about_ending(lines: Sequence[str], sentence: str) -> str:
    return f"Facts: {json.dumps(list(lines), ensure_ascii=False)}\nMessage: {sentence}"


_ENDED = [
    (["job: judge", "hobby: chess"], "I gave up chess.", ["hobby: chess"]),
    (["home: Quito"], "I don't know a good dentist.", []),
    (["name: Dara", "home: Quito", "age: 61"], "Forget how old I am.", ["age: 61"]),
    (["pet: ferret"], "My ferret is not eating.", []),
    (["home: Quito", "job: judge"], "I was laid off today.", ["job: judge"]),
    (["likes: 跑步", "home: 成都"], "请忘掉我住在哪里。", ["home: 成都"]),
]


def what_has_ended(lines: Sequence[str]) -> Question:
    instructions = (
        "Say which of these facts about the user their message cancels. A fact is cancelled only "
        "if the message says that it is no longer true, or asks to forget it.\n"
        'Reply in JSON, as {"cancelled": [...]}, copying each fact exactly.'
    )
    pairs = {about_ending(known, said): ended for known, said, ended in _ENDED}
    schema = _object(cancelled={"type": "array", "items": {"enum": list(lines)}, "maxItems": 3})
    return Question(SystemMessage(instructions), _examples("cancelled", pairs), schema)
