"""Which words count as secrets."""

import pytest

from chatkeep import masking


def masked(text, question=""):
    return masking.masked(text, masking.secrets_in(text, question))


@pytest.mark.parametrize(
    "marked",
    [
        "My wifi password is «Tr0ut-4471-plum». Why is it slow?",
        "the password for the guest wifi is «sunflower», can you make a sign",
        "My passphrase is «correct horse battery staple» and I am diabetic.",
        'password: "«two words»"',
        "wifi password «hunter22» if you need it",
        "I changed my password to «Otter_Lamp» yesterday",
        "I use «hunter22» as my email password.",
        "Your password is **«tulipfield»**.",
        "My PIN, by the way, is «8841».",
        "bank pin «8841», card «4111 1111 1111 1111» exp 09/29",
        "my card number is «1234-5678-9012-3456»",
        "DB_PASSWORD=«s3cr3t!x»\nDB_HOST=localhost",
        '{"api_key": "«a8Fk2LmQ9xZ3»", "retries": 3}',
        "I use «sk-proj-a8Fk2LmQ9xZ3vB7n» for this.",
        "Authorization: Bearer «a8Fk2LmQ9xZ3vB7nQQ»",
        "postgresql://app:«hunter»@db/shop",
        "«-----BEGIN RSA PRIVATE KEY-----\nMIIEow\nabc\n»-----END RSA PRIVATE KEY-----",
        "我的密码是«芝麻开门»，别告诉别人",
        "家里wifi密码«lin19900312»，网速很慢",
        "银行卡密码改成了«662817»。",
        "卡号：«6222 0212 3456 7890 123»",
        "Mein Passwort ist «Sonne!23».",
        # None of these has one.
        "My locker code is 4471, and the booking number is QX7P2M.",
        "My phone is a Pixel8a, and I forgot the password on my ThinkPad T480.",
        "I forgot my password, my order is 48213377.",
        "My password is too short. What is a good password manager?",
        "Pin numpy to 1.26 and connect pin 13 to the LED.",
        "The key is under the mat, and the primary key is user_id.",
        'password = request.form["password"]',
        "def login(password: str, api_key: str): ...",
        "Tracking number 1Z999AA10123456784, parcel 4111111111111112, call 13800138000.",
        "我的密码是什么？我忘记密码了，型号是小新Pro14。",
    ],
)
def test_what_is_masked(marked):
    text = marked.replace("«", "").replace("»", "")
    first, *others = marked.split("«")
    assert masked(text) == masking.MASK.join([first, *(part.split("»")[1] for part in others)])


@pytest.mark.parametrize(
    ("question", "answer", "sent"),
    [
        ("What's the password for the admin account?", "tulipfield", "[secret]"),
        ("And your PIN? I need it.", "it's 7719, thanks", "it's [secret], thanks"),
        ("请问密码是多少？", "是lin1990", "是[secret]"),
        ("Did you reset the password?", "Yes, thanks", "Yes, thanks"),
        ("What is your locker code?", "7719", "7719"),
    ],
)
def test_a_question_can_be_the_label(question, answer, sent):
    assert masked(answer, question) == sent


def test_a_part_of_a_text_has_no_part_of_a_secret():
    text = "The password is hunter22 now."
    spans = masking.secrets_in(text)
    assert masking.masked(text, spans, 19) == "[secret] now."
    assert masking.masked(text, spans, 4, 19) == "password is [secret]"
