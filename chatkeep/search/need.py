"""How much recall an input deserves.

Excerpts are billed in full when they are first sent, and would be most of the bill. An
input that asks, or opens a thread, gets all that is allowed. Any other gets what its match earns.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import Enum, auto

import regex

from chatkeep.search.index import Place
from chatkeep.search.lookup import Lookup, Matches
from chatkeep.search.query import Query, edges
from chatkeep.search.terms import index_terms, only_acknowledges, terms

HINT_TOKENS = 150  # For one rare word.
# A full stop does not end a sentence after an initial or a title, or inside a number or a name.
_SENTENCES = regex.compile(r"(?:[^.!?。！？؟\n]|(?<=\b\p{Lu}\w?\w?)\.|\.(?=\w))+[.!?。！？؟]*")
# Questions that keep small talk going.
_OF_THE_LISTENER = re.compile(
    r"(?i)(?<!can )(?<!ould )(?<!will )\byou(?:r|'ve)?\b(?! know)|你(?![能可知])"
)
_ASKS_NOTHING = re.compile(
    r"(?i)(?:\bi know,? right|, (?:you|ya) know|\b(?:how|what) about you|\bhow does that sound"
    r"|\bguess what|\bwhat's (?:up|new)|\bhow's it going|你呢)\W*$"
)
_REACTION = re.compile(
    r"(?i)(?:wow|awesome|cool|nice|congrats|sounds|looks|that(?:'s| sounds| looks))\b"
)
_OF_ONESELF = re.compile(r"\b(?:I|[Mm]y|me|mine|[Oo]ur)\b|我")
_QUESTION = re.compile(
    r"(?i)[?？؟;]\W*$|[吗呢까]\W*$|什么|哪[里个些儿天]|多少|几[点号个岁]|怎么|[すた]か\W*$"
    r"|^\W*(?:what|when|where|which|who|whose|why|how|do|does|did|is|are|can|could)\b[^.!]*$"
)
_ABOUT_THE_PAST = re.compile(
    r"(?i)(?:^|[.!?,] |you |please )remind me|\bdid you (?:say|suggest|recommend|tell|give|mention)"
    r"|\b(?:do|did|can|could) you (?:\w+ )?(?:remember|recall)"
    r"|\b(?:did|have) (?:i|we)\b"
    r"|(?<!since )\b(?:i|we|you) (?:\w+ )?(?:told|mentioned|discussed|suggested|recommended|agreed"
    r"|talked(?! (?:to|with) (?!you)))\b"
    r"|\b(?:summari[sz]e|recap)\b|\b(?:earlier|previous) (?:chat|conversation)"
    r"|记得|記得|上次|上回|之前|说过|提过|提到|聊过|总结|覚えて|前回|기억"
)
_LAST_TIME = re.compile(
    r"(?i)\blast (?:time|chat|conversation|session)\b"
    r"|where (?:were we|(?:did )?we le(?:ft|ave) off)"
    r"|previous (?:chat|conversation|session)|上次|上回|上一次|前回|지난번"
)
_ORDER = re.compile(
    r"(?i)(?:^|[.!] )(?:(?:please|now|then|also),? )*(?:add|book|buy|call|cancel|change|check"
    r"|compare|create|describe|draft|e-?mail|explain|find|fix|get|give|help|list|make|name|order"
    r"|pick|plan|prepare|put|recommend|reserve|schedule|send|set|show|suggest|tell|update|use"
    r"|write)\b|^[请帮给把替]|してください"
)
_NAME = regex.compile(r"(?<=[\p{Ll},] )\p{Lu}\w{2,}")
_KEYWORDS = 4
_MOSTLY = 0.6
_NAMED_AT_MOST = 4  # A word in no more passages than this points to them.
_STRONG, _CERTAIN = 0.5, 0.9  # The share of the input's rarity that one passage matches.
_FAIR = 0.4  # The same, of the words that occur at all.
_SAME_SUBJECT = 0.25
_FEW_WORDS = 5
_BY_CHANCE = 1.5  # In rarities of a word that occurs once. Passages match less than that by luck.


class Need(Enum):
    NONE = auto()  # It only acknowledges.
    UNSURE = auto()  # A statement.
    SOME = auto()  # An order, or a passing question, which may depend on something that was said.
    FULL = auto()


# The tokens for a match that is just good enough, and for a certain one.
GLANCES = {Need.UNSURE: (200, 600), Need.SOME: (500, 1500)}


def need_of(text: str) -> Need:
    text = edges(text).strip()
    if _ABOUT_THE_PAST.search(text) or asks_for_last_time(text):
        return Need.FULL
    sentences = _SENTENCES.findall(text)
    asked = [sentence for sentence in sentences if _QUESTION.search(sentence)]
    asked = [sentence for sentence in asked if not _ASKS_NOTHING.search(sentence)]
    if only_acknowledges(text) and not (asked and index_terms(text)):
        return Need.NONE
    bare_keywords = len(text.split()) <= _KEYWORDS and text[-1].isalnum() and len(text) < 40
    is_personal = any(map(_OF_ONESELF.search, asked))
    share = sum(map(len, asked)) / (sum(map(len, sentences)) or 1)
    reacts = bool(_REACTION.match(text) or all(map(_OF_THE_LISTENER.search, asked)))
    leads_up_to_it = is_personal and asked[-1] == sentences[-1] and not _REACTION.match(text)
    if bare_keywords or leads_up_to_it or (share >= _MOSTLY and (is_personal or not reacts)):
        return Need.FULL
    return Need.SOME if is_personal or share >= _MOSTLY or _ORDER.search(text) else Need.UNSURE


def asks_for_last_time(text: str) -> bool:
    return len(text) < 120 and bool(_LAST_TIME.search(text))


def earned_share(
    query: Query, lookup: Lookup, found: Mapping[str, Matches], best: Place, shown: range
) -> float | None:
    """How certain the `best` passage is, from 0 to 1. None if it is not good enough."""
    rarities = _rarities(query, lookup, found)
    matched = sum(rarities[t] for t in rarities if t in found and best in found[t].weights)
    if matched >= _least_match(rarities, lookup):
        strength = matched / sum(rarities.values())
        return min(1, (strength - _STRONG) / (_CERTAIN - _STRONG)) ** 2
    return None


def has_rare_word(query: Query, lookup: Lookup, found: Mapping[str, Matches], shown: range) -> bool:
    """Whether one word points to a few passages, none of which the request has."""
    groups = (found[word].weights for word in _rare_words(query, lookup, found))
    return any(places and all(at not in shown for at, _ in places) for places in groups)


def changes_subject(query: Query, recent: str) -> bool:
    """Whether few of its words stand in the last turns."""
    own = {term for term, weight in query.terms.items() if weight == 1}
    return len(own) > 1 and len(own.intersection(terms(recent))) <= len(own) * _SAME_SUBJECT


def is_beyond_chance(
    query: Query, lookup: Lookup, found: Mapping[str, Matches], best: Place
) -> bool:
    matched = [found[t].rarity for t in query.terms if t in found and best in found[t].weights]
    known = sum(found[term].rarity for term in query.terms if term in found)
    return len(matched) > 1 and sum(matched) >= max(lookup.rarity(1), known * _FAIR)


def could_earn(
    query: Query, lookup: Lookup, shown: range, found: Mapping[str, Matches], unread: set[str]
) -> bool:
    """Whether some passage would earn a glance, if it turned out to have every unread term too."""
    rarities = _rarities(query, lookup, found)
    matched: defaultdict[Place, float] = defaultdict(float)
    for term in rarities.keys() & found.keys():
        for place in found[term].weights:
            matched[place] += rarities[term]
    most = max((total for place, total in matched.items() if place[0] not in shown), default=0)
    most += sum(rarities.get(term, 0) for term in unread)
    return most >= _least_match(rarities, lookup) or any(_rare_words(query, lookup, found))


def _rarities(query: Query, lookup: Lookup, found: Mapping[str, Matches]) -> dict[str, float]:
    unique = lookup.rarity(1)
    return {term: found[term].rarity if term in found else unique for term in query.terms}


def _least_match(rarities: Mapping[str, float], lookup: Lookup) -> float:
    return max(_STRONG * sum(rarities.values()), _BY_CHANCE * lookup.rarity(1))


def _rare_words(query: Query, lookup: Lookup, found: Mapping[str, Matches]) -> Iterator[str]:
    """Any long input has some rare word by chance, so there only names count."""
    words = [term for term, weight in query.terms.items() if weight == 1]
    if query.words > _FEW_WORDS:
        words = [term for word in _NAME.findall(query.text) for term in index_terms(word)]
    return (t for t in words if t in found and found[t].rarity >= lookup.rarity(_NAMED_AT_MOST))
