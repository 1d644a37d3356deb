"""Recognising secrets, which must never become facts: a fact is sent with every request."""

import re

_NAMED = re.compile(
    r"\b(pass(word|wd|code|phrase)s?|pwd|pin|cv[vc]2?|otp|ssn|iban|2fa|secrets?|credentials?|login"
    r"|(api|access|private|ssh|licen[cs]e|recovery|wi-?fi|auth\w*|bearer|session)[ _-](key|token)"
    r"|(key|token|combination|code)(( \w+){0,4} is|(?= ?[:=]).\W*\w+)|(opens|unlocks) with"
    r"|(log(s|ged)?|sign(s|ed)?) ?(in|on)(to)?( \w+){0,4} (with|using)|to (log|sign) ?(in|on)(to)?"
    r"|(unlock|authenticate|disarm|decrypt)\w*"
    r"|(the|your|my) (\w+ )?(code|combination) (for|to)"
    r"|(seed|recovery) (phrase|words)|security (code|answer)"
    r"|(card|account|routing|passport|security|insurance|id) (number|no\b)"
    r"|passwort|kennwort|contraseña|senha|mot de passe|пароль)\b"
    r"|密码|密碼|口令|验证码|驗證碼|密钥|私钥|助记词|卡号|卡號|身份证|安全码|登录|登陆|解锁|门禁|パスワード|暗証番号|비밀번호",
    re.IGNORECASE | re.ASCII,
)
_HARMLESS = re.compile(r"(?i)\b(post|postal|zip|area) ?code")
_SHAPED = re.compile(
    r"(?<!\d)(\d[ -]?){15,19}(?!\d)|\b\d{3}-\d\d-\d{4}\b|-----BEGIN"
    r"|\b(sk|pk|ghp|gho|hf|xox[a-z])[-_][\w-]{6,}|\bAKIA\w{8,}"
    # Letters and digits that alternate as they do in no word, model number or postcode.
    r"|(?<![\w@.])(?=[^\s@]{9,}(\s|$))[!-~]*?[a-z]\d+[A-Za-z][!-~]*\d"
    # What password rules ask for: a long run with both cases and a digit, and no address's marks.
    r"|(?<![!-~])(?=[!-~]{10})(?=[!-~]*[a-z])(?=[!-~]*[A-Z])(?=[!-~]*\d)(?![!-~]*(/|@\w+\.))",
    re.ASCII,
)
_CODE_LIKE = re.compile(
    r"[A-Za-z]{3}[^\w\s]?_?\d{2}|\d{2}[^\w\s]?_?[A-Za-z]{5}(?<!-years)|[A-Za-z]{3}\d[A-Za-z!#$%&*]"
    r"|(?<![\d,.])(?!(19|20)\d\d\b)\d{4}|[A-Za-z\d][!#$%^&*_]+[A-Za-z\d]",
    re.ASCII,
)


def names_a_secret(text: str) -> bool:
    return bool(_NAMED.search(_HARMLESS.sub("", text.replace("_", " "))))


def holds_a_secret(text: str) -> bool:
    return names_a_secret(text) or looks_like_a_secret(text)


def looks_like_a_secret(text: str) -> bool:
    return bool(_SHAPED.search(text))


def could_be_a_secret(value: str) -> bool:
    """People give passwords without calling them that. Most join a word to digits or marks."""
    return bool(_CODE_LIKE.search(value))
