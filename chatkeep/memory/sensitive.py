"""Recognising secrets, which must never become facts: a fact is sent with every request."""

import re

_NAMED = re.compile(
    r"\b(pass(word|wd|code|phrase)s?|pwd|pin|cv[vc]2?|otp|ssn|iban|2fa|secrets?|credentials?|login"
    r"|(api|access|private|ssh|licen[cs]e|recovery|wi-?fi|auth\w*|bearer|session)[ _-](key|token)"
    r"|(key|token|combination|code)(( \w+){0,4} is|(?= ?[:=]).\W*\w+)|(opens|unlocks) with"
    r"|(the|your|my) (\w+ )?(code|combination) (for|to)"
    r"|(seed|recovery) (phrase|words)|security (code|answer)"
    r"|(card|account|routing|passport|security|insurance|id) (number|no\b)"
    r"|passwort|kennwort|contraseña|senha|mot de passe|пароль)\b"
    r"|密码|密碼|口令|验证码|驗證碼|密钥|私钥|助记词|卡号|卡號|身份证|安全码|パスワード|暗証番号|비밀번호",
    re.IGNORECASE | re.ASCII,
)
_HARMLESS = re.compile(r"(?i)\b(post|postal|zip|area) ?code")
_SHAPED = re.compile(
    r"(?<!\d)(\d[ -]?){15,19}(?!\d)|\b\d{3}-\d\d-\d{4}\b|-----BEGIN"
    r"|\b(sk|pk|ghp|gho|hf|xox[a-z])[-_][\w-]{6,}|\bAKIA\w{8,}"
    # Letters and digits that alternate as they do in no word, model number or postcode.
    r"|(?<![\w@.])(?=[^\s@]{9,}(\s|$))[!-~]*?[a-z]\d+[A-Za-z][!-~]*\d",
    re.ASCII,
)


def names_a_secret(text: str) -> bool:
    return bool(_NAMED.search(_HARMLESS.sub("", text.replace("_", " "))))


def holds_a_secret(text: str) -> bool:
    return names_a_secret(text) or bool(_SHAPED.search(text))
