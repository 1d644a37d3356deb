"""Words too common to say what a text is about, courtesies included."""

_ENGLISH = """
    a about above after again all also am an and any anything are aren as at be because been before
    being below between both but by can cannot could couldn d did didn do does doesn doing don done
    down during each either else ever few for from further had hadn has hasn have haven having he
    her here hers herself him himself his how i if in into is isn it its itself just let ll m many
    may me might more most much must my myself no nor not now of off on once only or other ought our
    ours ourselves out over own re really s same shall she should shouldn so some something such t
    than that the their theirs them themselves then there these they this those through to too under
    until up us ve very was wasn we were weren what when where which while who whom whose why will
    with would wouldn you your yours yourself yourselves
    ah alright bye cheers goodbye ha haha hello hey hi hmm lol oh ok okay please sorry sure thank
    thanks thx wow yeah yep yes
    mention mentioned recall remember remind said say tell told
"""
_RUSSIAN = """
    а без бы был была были было в вы да для до его ее если есть за и из или к как ли меня мне мой
    моя мы на не нет но о он она они от по привет с спасибо так то ты у уже что это я
"""
_OTHER = """
    au avec bonjour ce dans danke das de del der des du ein eine el en est et gracias hallo hola ich
    il ist je la las le les los merci mit nicht para pas por pour que qui un una und une von zu
"""
WORDS = frozenset(f"{_ENGLISH} {_RUSSIAN} {_OTHER}".split())
ONLY_ENGLISH = frozenset(_ENGLISH.split()) - set(
    "a am an d do he her i in m me no s so t was".split()
)

# Whole messages that only acknowledge, though their words could matter elsewhere.
ACKNOWLEDGEMENTS = frozenset(
    """
    ahead appreciate awesome continue cool excellent fine go good got great helpful helps lot makes
    morning nice night perfect right see sense sounds understood well
    """.split()
)

GREETINGS = frozenset(
    "bye cheers goodbye hello hey hi thank thanks thx 谢谢 多谢 感谢 你好 您好 再见".split()
)
# A message of these alone states nothing.
COURTESIES = GREETINGS | frozenset(
    """
    a alright awesome cool good got great haha it lol lot much nice oh ok okay perfect so very you
    谢谢你 好 好的 收到 嗯 嗯嗯 哈哈 知道了 明白了
    """.split()
)

# Scripts without spaces: these are cut out of a run before it is split into pairs.
PHRASES = """
    ありがとうございます ありがとう こんにちは おはよう ください でしたか でした ですか ました
    ます です 감사합니다 안녕하세요 고맙습니다 고마워요 고마워
    不客气 为什么 怎么样 是不是 有没有 还记得 知道了 明白了 告诉我 太好了
    什么 怎么 哪里 哪个 哪些 多少 我们 你们 他们 她们 这个 那个 这些 那些 一个 一下 可以 因为 所以
    但是 如果 还是 已经 之前 记得 说过 提到 请问 谢谢 多谢 感谢 你好 您好 再见 好的 收到 继续 非常
    謝謝
""".split()

# Never terms alone. A pair needs one character that is not among them.
CHARACTERS = frozenset(
    "的了着过是在有和与及或也都就还又很太不没吗呢吧啊呀哦嗯哈啦嘛我你您他她它们这那哪谁个些一"
    "把被给对从到为以而之其么什怎会能要想说请好几来去得地上下里叫這們個嗎"
)
