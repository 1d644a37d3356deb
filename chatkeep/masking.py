"""Recognising secrets, which are sent only in the conversation in which they were said.

The test is narrow on purpose: a labelled password, PIN or key, a key of a known form, or a card
number. Locker codes, booking numbers and model names are things that people want recalled.
"""

import re
from collections.abc import Iterable, Iterator

from chatkeep.search import stopwords

Span = tuple[int, int]

MASK = "[secret]"
REACH = 200  # No label stands further than this from its secret, in characters.

_KINDS_OF_KEY = "api|access|secret|private|ssh|recovery|licen[cs]e|wi-?fi|wpa2?|auth|refresh"
_LABEL = (
    rf"(?<![a-z])(?:pass(?:word|wd|code|phrase)|pwd?|(?P<pin>pin(?: code| number)?|cv[vc]2?)"
    rf"|(?:{_KINDS_OF_KEY})[ _-]?(?:key|token)|client[ _-]secret|(?:seed|recovery) phrase"
    r"|card (?:number|no\b\.?)|passwort|kennwort|contraseña|senha|mot de passe|пароль"
    r"|(?P<weak>key|token|secret|bearer))(?![a-z])"
    r"|密[码碼]|口令|[密秘私][钥鑰]|助记词|卡[号號]|パスワード|暗証番号|비밀번호"
)
_LABELS = re.compile(_LABEL, re.IGNORECASE)
_OF_WHAT = r"(?:,[a-z ]{1,20},| (?:for|of|on|at|to|here|now)\b[\w ’'-]{0,40}?|\w{0,4}?(?<![a-z]))??"
_LINK = re.compile(
    rf"[\"'*`]{{0,2}}{_OF_WHAT}\s?"
    r"(?:(?P<states>\b(?:is|was|ist|es|est)\b(?: now| still| just| actually)?:?|['’]s|[是为為は])"
    r"|(?P<assigns>[:：=])|\bto\b|[改设換换]成了?|[-–—→])[\s:：]{0,3}",
    re.IGNORECASE,
)
_BEFORE_LABEL = re.compile(
    r"([!-~]{4,}) (?:is|as|for) (?:my|our|the) (?:[\w-]+ ){0,2}$"
    r"|([!-~]{4,}) ?(?:是|当|作为)\w{0,6}$"
)
_VALUE = re.compile(
    r"\s?(?:(?:\*\*|[\"'`“‘「]){1,2}(?P<quoted>[^\n\"`“”「」]{3,80}?)[\"'`”’」*](?!\w)"
    r"|(?P<digits>\d[\d -]{2,22}\d)(?![.,]?[!#-&(*+/-:<->@-~])"
    r"|(?P<token>[!-~]{1,256})|(?P<other>\w{2,30}))"
)
_WORDS_AFTER = re.compile(r"(?: [a-z]+){0,23}")
_CODE_LIKE = re.compile(r"\d|[a-z][A-Z]|\w[!#$%^&*@_-]+\w")
_PROGRAM_TEXT = re.compile(r"^[$<{%*]|\w[(\[]|^(?:self|os|process|request)\.")
_QUESTION_WORD = re.compile("什么|什麼|多少|啥|哪|不|怎")
_KNOWN_FORMS = re.compile(
    r"(?<![A-Za-z\d])(?:sk-[\w-]{16,}|[a-z]{2}_(?:live|test)_\w{12,}|(?:gh[pousr]|github_pat|hf)_\w{20,}"
    r"|(?:glpat|xox[a-z])-[\w-]{12,}|A[KS]IA[A-Z\d]{16}|AIza[\w-]{30,}|LTAI\w{12,}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
    r"|://[^\s/:@]{1,64}:(?P<password>[^\s/@]{3,128})@"
    r"|(?<![\w.])(?P<card>[2-6]\d{3}(?:[ -]?\d){11,15})(?!\d)",
    re.ASCII,
)
# One quick pass over lower-case text, so that most of it is spared the patterns above.
_HINTS = re.compile(
    r"pass[wcp]|pw|pin\b|cv[vc]|key|token|secret|bearer|phrase|card|kennw|contrase|senha|passe\b"
    r"|[密秘私口助卡番비п]|パス|://|[_-]\w{12}|a[ks]ia|aiza|ltai|eyj|\d{4}[ -]?\d{4}"
)
_SENTENCE = re.compile(r"[^.!?。！？\n]*[?？]")
_SHORT_ANSWER = 80


def secrets_in(text: str, question: str = "") -> list[Span]:
    """`question` is what the assistant said just before, which may have asked for one."""
    found = answering(question, text)
    if _HINTS.search(text.lower()):
        found += _of_known_form(text)
        found += (span for label in _LABELS.finditer(text) for span in _labelled(text, label))
    return found


def asks_for_one(text: str) -> bool:
    if "?" not in text and "？" not in text:
        return False
    end = text[-REACH:]
    questions = _SENTENCE.findall(end) if _HINTS.search(end.lower()) else []
    return any(not label["weak"] for said in questions for label in _LABELS.finditer(said))


def names_one(key: str) -> bool:
    """Whether the name of a fact, such as "wifi password", is that of a secret."""
    return any(not label["weak"] for label in _LABELS.finditer(key))


def repeats(text: str, secrets: Iterable[str]) -> Iterator[Span]:
    """Where the text has secrets that were labelled elsewhere, as a reply may."""
    for secret in secrets:
        if secret in text:
            pattern = rf"(?<![A-Za-z\d]){re.escape(secret)}(?![A-Za-z\d])"
            yield from (found.span() for found in re.finditer(pattern, text))


def masked(text: str, spans: Iterable[Span], start: int = 0, end: int | None = None) -> str:
    """`text[start:end]`, with a mask for whatever it has of the spans."""
    end, pieces = len(text) if end is None else end, list[str]()
    for first, last in sorted(spans):
        if last > start and first < end:
            pieces += [text[start:first], MASK] if first > start or not pieces else []
            start = last
    return "".join([*pieces, text[start:end]])


def _of_known_form(text: str) -> Iterator[Span]:
    for found in _KNOWN_FORMS.finditer(text):
        if not found["card"] or _passes_luhn(found["card"]):
            yield found.span(found.lastgroup or 0)


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def _labelled(text: str, label: re.Match[str]) -> Iterator[Span]:
    def is_code(span: Span) -> bool:
        value = text[slice(*span)]
        if label["pin"]:  # "Pin" is also a verb, and a part of a chip.
            return value.replace(" ", "").replace("-", "").isdigit() and len(value) >= 3
        if label["weak"]:  # A map has keys, and a text has tokens.
            return len(value) >= 12 and bool(re.search(r"\d", value) and re.search("[A-Z]", value))
        return len(value) >= 4 and bool(_CODE_LIKE.search(value))

    before = _BEFORE_LABEL.search(text, max(label.start() - 80, 0), label.start())
    if before and is_code(span := before.span(before.lastindex or 0)):
        yield span
    for link in (_LINK.match(text, label.end()), None):
        value = _VALUE.match(text, link.end() if link else label.end())
        if not value or (value["other"] and not link):
            continue
        span = _trimmed(value)
        if _PROGRAM_TEXT.search(text[slice(*span)]) and not value["quoted"]:
            continue
        if is_code(span):
            yield span
            return
        if link and link.lastgroup and not (label["pin"] or label["weak"]):
            yield from _plain_words(text, value, is_phrase=bool(link["states"]))


def _trimmed(value: re.Match[str]) -> Span:
    start, end = value.span(str(value.lastgroup))
    return start, start + len(value["token"].rstrip(".,;:?)\"'`")) if value["token"] else end


def _plain_words(text: str, value: re.Match[str], is_phrase: bool) -> Iterator[Span]:
    """The "tulip field" of "my password is tulip field", and nothing of "it is too short"."""
    start, end = _trimmed(value)
    word = text[start:end]
    if not value["quoted"] and (
        word.lower() in stopwords.WORDS or len(word.encode()) < 4 or _QUESTION_WORD.match(word)
    ):
        return
    following = _WORDS_AFTER.match(text, end) if is_phrase and value["token"] else None
    for more in following[0].split() if following else ():
        if more in stopwords.WORDS:
            break
        end += len(more) + 1
    yield start, end


def answering(question: str, text: str) -> list[Span]:
    """In a short answer to a request for one: what looks like a code, or else its only word."""
    if len(text) > _SHORT_ANSWER or not asks_for_one(question):
        return []
    tokens = list(re.finditer(r"[!-~]{3,}[^\s.,?!\x80-\U0010ffff]", text))
    codes = [token for token in tokens if _CODE_LIKE.search(token[0])]
    words = [token for token in tokens if token[0].lower().split("'")[0] not in stopwords.WORDS]
    return [token.span() for token in codes or (words if len(words) == 1 else [])]
