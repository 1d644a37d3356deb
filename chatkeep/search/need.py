"""How much recall an input deserves.

Excerpts are billed in full when they are first sent, and would be most of the bill. An
input that asks gets all that is allowed. Any other gets what the strength of its match earns.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import Enum, auto

import regex

from chatkeep.search.index import Place
from chatkeep.search.lookup import Lookup, Matches
from chatkeep.search.query import Query, edges
from chatkeep.search.terms import index_terms, only_acknowledges

GLANCE_TOKENS = 300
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
_NAMED_AT_MOST = 4  # A name in no more passages than this points to them.
_STRONG, _CERTAIN = 0.5, 0.9  # The share of the input's rarity that one passage matches.
_BY_CHANCE = 1.5  # In rarities of a word that occurs once. Passages match less than that by luck.


class Need(Enum):
    NONE = auto()  # It only acknowledges.
    UNSURE = auto()  # A statement.
    SOME = auto()  # An order, or a passing question, which may depend on something that was said.
    FULL = auto()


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
    if bare_keywords or is_personal or (share >= _MOSTLY and not reacts):
        return Need.FULL
    return Need.SOME if share >= _MOSTLY or _ORDER.search(text) else Need.UNSURE


def asks_for_last_time(text: str) -> bool:
    return len(text) < 120 and bool(_LAST_TIME.search(text))


def earned_share(
    query: Query, lookup: Lookup, found: Mapping[str, Matches], best: Place, shown: range
) -> float | None:
    """What the `best` passage earns beyond a glance, from 0 to 1. None if not even that."""
    rarities = _rarities(query, lookup, found)
    matched = sum(rarities[t] for t in rarities if t in found and best in found[t].weights)
    if matched >= _least_match(rarities, lookup):
        strength = matched / sum(rarities.values())
        return min(1, (strength - _STRONG) / (_CERTAIN - _STRONG)) ** 2
    for name in _rare_names(query, lookup, found):
        places = found[name].weights
        if places and not any(address in shown for address, _ in places):
            return 0
    return None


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
    return most >= _least_match(rarities, lookup) or any(_rare_names(query, lookup, found))


def _rarities(query: Query, lookup: Lookup, found: Mapping[str, Matches]) -> dict[str, float]:
    unique = lookup.rarity(1)
    return {term: found[term].rarity if term in found else unique for term in query.terms}


def _least_match(rarities: Mapping[str, float], lookup: Lookup) -> float:
    return max(_STRONG * sum(rarities.values()), _BY_CHANCE * lookup.rarity(1))


def _rare_names(query: Query, lookup: Lookup, found: Mapping[str, Matches]) -> Iterator[str]:
    names = (term for word in _NAME.findall(query.text) for term in index_terms(word))
    return (t for t in names if t in found and found[t].rarity >= lookup.rarity(_NAMED_AT_MOST))
