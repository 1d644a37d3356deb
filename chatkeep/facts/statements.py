"""The parts of a message in which its writer states something in earnest."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from chatkeep.facts import cues
from chatkeep.facts.secrets import looks_like_a_secret, names_a_secret
from chatkeep.search.terms import only_acknowledges

USER = ""  # As a subject.

_PAST = ("used to", "lived", "worked", "以前", "曾经")
_EDGE = 1500  # What people say of themselves stands around a pasted document, not in it.
_LONGEST_CLAUSE = 300
_SHORT_ANSWER = 80
_QUOTED = re.compile(
    r'(?s:```.*?(?:```|$))|(?m:^>.*$)|["“«][^"”»]*\s[^"”»]*["”»]|[“「『][^”」』]{4,}[”」』]'
    r"|(?<!\w)'(?:I|My|We) [^\n]*'(?!\w)"
)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z][a-z]\.)\s+|(?<=[。！？\n])")
_CLAUSE_END = re.compile(
    r"[;；，]|,? (?:but|so|because|although|though|while|whereas) |(?:, | and |, and | - | — )"
    r"(?=(?i:i|my|we|our|he|she|they|his|her|it|the|what|how|which|where|when|why|who|can|could"
    r"|should|do|does|is|are|any|please|not|if)\b|[A-Z]\w+ (?:is|has|\w+s)\b)"
)
_OPENING = re.compile(
    r"(?i)^(?:(?:and|also|well|oh|so|btw|actually|now|today|但是?|而且|现在),? ?)+"
    r"(?=my |he |she |[我他她])"
)
_NAME_AND_RELATION = re.compile(r"[A-Z]\w+, (?:my|our) (?:[a-z]+ )?([a-z]+),")
_QUESTION = re.compile(
    r"(?i)(?:what|how|where|why|who|which)(?:'s| is| are| do| does| can| should)\b"
)
_ONLY_ASKS = re.compile(
    r"(?i)(?:tell|give|show|explain|list|recommend|suggest|help|find|can you)\b|[请帮]"
)
_LASTING_DENIAL = re.compile(
    r"(?i)(?:n't|not|never) (?:like|eat|drink|stand)|不(?:喜欢|吃|喝|能吃)"
)
_SINCE_LATELY = re.compile(r"(?i)any ?more|no longer|不再|了$")
_REMINDS = re.compile(r"(?i)(?:please )?(?:don'?t|do not|never) forget|别忘|不要忘")
_ENGLISH_OR_CHINESE = re.compile(r"(?i)\b(?:i|my|the|is|we|our|to|and|please)\b|[我的了是在]")


class Clause(NamedTuple):
    text: str
    sentence: str
    subject: str | None  # USER, a word for someone of theirs such as "sister", or None for another.
    earnest: bool  # It is not a supposition, or about the past.

    @property
    def plain(self) -> str:
        return self.text.replace("’", "'")

    @property
    def only_ends(self) -> bool:
        """It withdraws something, as opposed to stating a lasting "I don't eat pork"."""
        text = self.plain
        ends = cues.ENDED.search(text) and not _REMINDS.match(text)
        lasts = _LASTING_DENIAL.search(text) and not _SINCE_LATELY.search(text)
        return bool(cues.FORGET.search(text) or (ends and not lasts))

    @property
    def has_known_cues(self) -> bool:
        return bool(_ENGLISH_OR_CHINESE.search(self.sentence))


def question_before(text: str, reply: str) -> str:
    """The assistant's question, if this message is a short answer to it."""
    sentences = [part.strip() for part in _SENTENCE_END.split(reply[-_EDGE:].strip())][-2:]
    asked = [sentence for sentence in sentences if sentence.endswith(("?", "？"))]
    return asked[-1][-_LONGEST_CLAUSE:] if asked and len(text) <= _SHORT_ANSWER else ""


def is_playing(earlier: Sequence[str]) -> bool:
    """Whether the user's last messages set up a game or a task that the next one belongs to."""
    for text in reversed(earlier):
        if (starts := _starts_game(text[:_EDGE])) is not None:
            return starts
    last = earlier[-1].strip() if earlier else ""
    announces = len(last) < _LONGEST_CLAUSE and not re.search(r'[:："“\n]\s*\S', last)
    points_ahead = announces and re.search("(?i)next|following|for me|下面|以下|接下来", last)
    return bool(points_ahead and cues.TASK.search(last))


@lru_cache(maxsize=32)  # Each message is looked back on by several that follow it.
def _starts_game(text: str) -> bool | None:
    """False if it ends one, and None if it does neither."""
    return False if cues.GAME_OVER.search(text) else bool(cues.GAME.search(text)) or None


def clauses(text: str, question: str, playing: bool) -> list[Clause]:
    if len(text) > 2 * _EDGE:
        text = f"{text[:_EDGE].rpartition('.')[0]}\n{text[-_EDGE:].partition('.')[2]}"
    text = text.replace("\0", "")
    over = cues.GAME_OVER.search(text)
    if (playing and not over) or names_a_secret(question) or cues.RETRACTED.search(text):
        return []
    found: list[Clause] = []
    for previous, sentence in pairwise(["", *_own_sentences(text, may_start_game=not over)]):
        # As in "This is my password. It is ...".
        if not (len(sentence.split()) <= 4 and names_a_secret(previous)):
            found += _clauses_of(sentence, answers=bool(question))
    return found


def _own_sentences(text: str, may_start_game: bool) -> list[str]:
    """The sentences without what they quote, report or hand over for a task."""
    own: list[str] = []
    sentences = list(filter(None, map(str.strip, _SENTENCE_END.split(_QUOTED.sub("\n", text)))))
    for position, sentence in enumerate(sentences, 1):
        plain = sentence.replace("’", "'")
        game = cues.GAME.search(plain) if may_start_game else None
        if not (cue := game or cues.TASK.search(plain) or cues.REPORTED.search(plain)):
            own.append(sentence)
            continue
        rest = sentence[cue.start() :]
        introduces = re.search("[:：]", rest)
        refers = cue.re is cues.TASK and cues.REFERS_TO_TEXT.search(rest)
        if refers and not introduces and position == len(sentences) and not _QUOTED.search(text):
            return []  # As in "I am a pilot. Translate that."
        own.append(sentence[: cue.start()])
        if game or introduces or refers:
            break
    return own


def _clauses_of(sentence: str, answers: bool) -> Iterator[Clause]:
    parts = [part.strip(" ,.!。！") for part in _CLAUSE_END.split(sentence)]
    subject: str | None = USER
    if named := _NAME_AND_RELATION.match(sentence):  # As in "Bram, my colleague, is a dentist".
        parts, subject = [sentence.strip(" .!")], named[1]
    earnest = True
    for part in filter(None, parts):
        plain = part.replace("’", "'")
        if names_a_secret(plain):
            return  # The secret itself may be in any clause that follows.
        subject = subject if named else _subject(plain, subject, answers)
        supposed = cues.SUPPOSED.search(plain)
        asks = part.endswith(("?", "？")) or _QUESTION.match(plain) or _ONLY_ASKS.match(plain)
        cut_off = plain.endswith((" is", " was"))  # What followed was a quotation.
        idle = (asks or cut_off or only_acknowledges(plain)) and not cues.FORGET.search(plain)
        if not (idle or looks_like_a_secret(plain) or len(part) > _LONGEST_CLAUSE):
            yield Clause(part, sentence.replace("’", "'"), subject, earnest and not supposed)
        # A condition governs the rest of its sentence, and the past does not.
        earnest &= not supposed or supposed[0].lower() in _PAST


def _subject(clause: str, previous: str | None, answers: bool) -> str | None:
    clause = _OPENING.sub("", clause)
    if introduced := cues.INTRODUCED.search(clause):
        return introduced[1].lower()
    if relative := cues.RELATIVE.match(clause):
        together = re.match(r"(?i)(?: \w+)? and i\b|和我", clause[relative.end() :])
        return USER if together else next(filter(None, relative.groups())).lower()
    if re.match(r"(?i)(?:he|she|they|his|her|their)\b|[他她]", clause):
        return previous or None
    if cues.FIRST_PERSON.search(clause) and (
        clause[0] == "我" or clause.isascii() or not cues.THIRD_PERSON.match(clause)
    ):
        return (
            None
            if cues.THIRD_PERSON.match(clause) and re.search(r"(?i)\bmy \w+ (?:who|and)\b", clause)
            else USER
        )
    return None if cues.THIRD_PERSON.match(clause) and not answers else previous
