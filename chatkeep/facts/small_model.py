"""Asking a small model, which cannot fill in the usual JSON, what a message changes.

It lists candidates. Then it is asked about each of those, and about each known fact that the
message may bear on. llama.cpp's grammars hold it to the possible answers.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from chatkeep.facts import small_prompts as prompts
from chatkeep.facts.asking import Reader
from chatkeep.facts.checks import Change
from chatkeep.facts.questions import Said
from chatkeep.facts.small_prompts import FORGET, NOTHING, YesOrNo
from chatkeep.facts.table import holds_one, topic_of
from chatkeep.search.terms import comparable, is_chinese, says, terms
from chatkeep.storage.records import INSTRUCTION, LONGEST_FACT, Fact

_MOST_NOTES, _MOST_RECONSIDERED, _JUST_LEARNED, _MOST_CHOICES = 3, 4, 3, 20
_LONGEST_MESSAGE = 600  # In tokens. It would lose its way in a longer one.
_SENTENCE = re.compile(r"(?:[^.!?。！？\n]|\.(?=\w))+[.!?。！？]?")
# It takes any pasted "I" for the user, so nothing counts that is set off as pasted text would be.
_SET_OFF = re.compile(r'(?s)(?:: |:\n|：|\n\n|---).*|["“「][^"”」]{20,}')
_LISTED = re.compile(r"[,，、;()（）]")
_THE_USER = re.compile(r"(?i)(?:the |a )?(?:user|speaker|sender)(?!['’]s)|用户(?!的)")
_SOMEONE_ELSE = re.compile(r"(?i)\W*(?:s?he\b|his|her|the author|.*['’]s)|用户的|[他她]")

Item = dict[str, str]


class SmallReader(Reader):
    at_once = 1

    def proposals(self, batch: list[Said], known: list[Fact]) -> Mapping[str, Any]:
        (said,) = batch
        if not terms(_own_text(said)):
            return {}
        notes = list(self._notes(said))
        asked = next((words for key, words in notes if key == FORGET), None)
        if asked and self._says_yes(said, prompts.ASKS_TO_FORGET):
            return {FORGET: self._to_forget(said, asked, known)}
        stated = [
            _item(said, key, value)
            for key, values in notes
            for value in _in_own_words(said, values)
            if key != FORGET
        ]
        settled = {comparable(fact.value) for fact in known}
        new = [item for item in stated if comparable(item["value"]) not in settled]
        own = [item for item in new if self._is_own(said, item)]
        # It takes an aunt's job, a visit or a text to translate for news of the user's own.
        values = {item["value"] for item in own}
        doubtful = {
            key
            for key, listed in notes
            if comparable(listed) not in settled and values.isdisjoint(_in_own_words(said, listed))
        }
        ended = [
            _item(said, fact.key, fact.value)
            for fact in self._in_question(said, known, stated)
            if fact.key not in doubtful and self._has_ended(said, fact, own)
        ]
        gone = [comparable(item["value"]) for item in ended]
        added = [i for i in own if not any(says(comparable(i["value"]), old) for old in gone)]
        revokes = any(item["key"] == INSTRUCTION for item in ended)
        return {"add": [*added, *([] if revokes else self._rules(said))], "end": ended}

    def confirms(self, change: Change) -> bool:
        """A request to forget has had its second question already."""
        return change.kind == FORGET or self._says_yes(
            change.said, prompts.IS_LASTING, change.value
        )

    def _notes(self, said: Said) -> Iterator[tuple[str, str]]:
        keys = dict(self.keys or dict.fromkeys(prompts.CLAIMS, ""))
        keys.pop(INSTRUCTION, None)
        listed = ", ".join(f"{key} ({about})" if about else key for key, about in keys.items())
        request: list[BaseMessage] = [SystemMessage(prompts.LISTING.format(keys=listed))]
        message = HumanMessage(self._shown(said))
        for text, notes in (prompts.CHINESE if is_chinese(said.text) else prompts.ENGLISH).items():
            kept = [note for note in notes.split("\n") if note.split(":")[0] in (*keys, FORGET)]
            example = [HumanMessage(text), AIMessage("\n".join(kept) or NOTHING)]
            if self.counter.messages([*request, *example, message]) <= self.limit:
                request += example
        grammar = (
            f'root ::= "{NOTHING}" | note ("\\n" note){{0,{_MOST_NOTES - 1}}}\n'
            f'note ::= ({_one_of([*keys, FORGET])}) ": " [^\\n]{{1,60}}'
        )
        answer = self._complete([*request, message], grammar, {})
        for line in dict.fromkeys(answer.splitlines()):
            key, _, value = line.partition(": ")
            yield key, value.strip()

    def _is_own(self, said: Said, item: Item) -> bool:
        claim = self._claim(item["key"], item["value"])
        if not self._says_yes(said, prompts.IS_TRUE, claim):
            return False
        who = self._answer(said, prompts.WHO.format(claim), r"[^\n]{1,13}")
        # An answer such as "A welder" names nobody else.
        others = set(terms(said.text)) - set(terms(f"{claim} user"))
        is_the_user = _THE_USER.match(who)
        return bool(
            is_the_user or not (_SOMEONE_ELSE.match(who) or others.intersection(terms(who)))
        )

    def _rules(self, said: Said) -> list[Item]:
        is_learned = not self.keys or INSTRUCTION in self.keys
        if not (is_learned and self._says_yes(said, prompts.SETS_A_RULE)):
            return []
        sentences = [sentence for sentence in _sentences(said) if len(sentence) <= LONGEST_FACT]
        if len(sentences) > 1:
            sentences = [self._answer(said, prompts.WHICH_RULE, _one_of(sentences[:_MOST_CHOICES]))]
        return [{"key": INSTRUCTION, "value": rule, "quote": rule} for rule in sentences]

    def _to_forget(self, said: Said, words: str, known: list[Fact]) -> list[Item]:
        """The words may only describe a fact, as "where I live" does."""
        meant = [
            fact.value
            for fact in self._in_question(said, known, [{"key": words}])
            if self._says_yes(said, prompts.IS_TO_BE_FORGOTTEN, self._claim(fact.key, fact.value))
        ]
        return [{"words": value, "quote": _sentence(said, words)} for value in meant or [words]]

    def _has_ended(self, said: Said, fact: Fact, own: list[Item]) -> bool:
        """A second pet is a change too, but it leaves the first."""
        claim, said = self._claim(fact.key, fact.value), said._replace(text=_own_text(said))
        changed, stays = prompts.HAS_CHANGED, prompts.IS_STILL_TRUE
        if any(item["key"] == fact.key for item in own):
            changed = prompts.IS_REPLACED if holds_one(fact.key) else changed
            stays = stays if holds_one(fact.key) else prompts.IS_TRUE_AS_WELL
        return self._says_yes(said, changed, claim) and not self._says_yes(said, stays, claim)

    def _claim(self, key: str, value: str) -> str:
        usual = None if self.keys and key != INSTRUCTION else prompts.CLAIMS.get(key)
        return usual.format(value) if usual else f"has the {key} {value}"

    def _in_question(self, said: Said, known: list[Fact], added: list[Item]) -> list[Fact]:
        """Each costs a question, so only those that share a word or a key, or are this chat's."""
        words, topics = set(terms(_own_text(said))), {topic_of(item["key"]) for item in added}
        recent = [fact for fact in known if fact.thread_id == self.thread_id][-_JUST_LEARNED:]

        def nearness(fact: Fact) -> int:
            in_value = len(words.intersection(terms(f"{fact.key} {fact.value}")))
            in_quote = bool(words.intersection(terms(fact.quote)))
            return 2 * (in_value + (topic_of(fact.key) in topics)) + in_quote + (fact in recent)

        near = filter(nearness, reversed(known))
        return sorted(near, key=nearness, reverse=True)[:_MOST_RECONSIDERED]

    def _says_yes(self, said: Said, question: YesOrNo, about: str = "") -> bool:
        choices = _one_of(["Yes", "No"])
        return (
            self._answer(
                said, f"{question.text.format(about)} Yes or no?", choices, Yes=question.lean
            )
            == "Yes"
        )

    def _answer(self, said: Said, question: str, answers: str, **bias: float) -> str:
        """The message comes first, so that the server reads it once for all its questions."""
        text = f'The user\'s message:\n"""\n{self._shown(said)}\n"""\n\n{question}'
        request = [SystemMessage(prompts.JUDGING), HumanMessage(text)]
        return self._complete(request, f"root ::= {answers}", bias)

    def _shown(self, said: Said) -> str:
        asked = [s.strip() for s in _SENTENCE.findall(said.reply_before)[-2:] if s[-1] in "?？"]
        text = self.shortened(said.text, min(_LONGEST_MESSAGE, self.limit // 3))
        return f"(Asked: {' '.join(asked)}) {text}" if asked else text

    def _complete(self, request: list[BaseMessage], grammar: str, bias: Mapping[str, float]) -> str:
        sampling = {"grammar": grammar, "logit_bias": bias}
        return self.model.complete(request, self.config, self.thread_id, cap=500, sampling=sampling)


def _item(said: Said, key: str, value: str) -> Item:
    return {"key": key, "value": value, "quote": _sentence(said, value)}


def _sentence(said: Said, words: str) -> str:
    """The one that has the words, or else the first."""
    sentences = _sentences(said) or [_own_text(said)]
    return next((s for s in sentences if words.casefold() in s.casefold()), sentences[0])


def _sentences(said: Said) -> list[str]:
    return [found.strip() for found in _SENTENCE.findall(_own_text(said)) if found.strip()]


def _own_text(said: Said) -> str:
    return _SET_OFF.sub("\n", said.text)


def _in_own_words(said: Said, values: str) -> Iterator[str]:
    """It lists several values on a line, and rewords them a little."""
    text = _own_text(said)
    for value in filter(terms, map(str.strip, _LISTED.split(values))):
        wanted = set(terms(value))
        found = [word for word in re.finditer(r"\w+", text) if wanted.intersection(terms(word[0]))]
        if says(comparable(text), comparable(value)):
            yield value
        elif len(found) > len(wanted) / 2 and found[-1].end() - found[0].start() < 2 * len(value):
            yield text[found[0].start() : found[-1].end()]


def _one_of(choices: Iterable[str]) -> str:
    return " | ".join(json.dumps(choice, ensure_ascii=False) for choice in choices)
