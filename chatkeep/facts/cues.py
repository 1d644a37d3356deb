"""Wordings, in English and Chinese, by which a small model's mistakes about facts are caught.

A cue that matches wrongly costs a fact, which recall can still find. None ever adds one.
"""

import re


def _either(english: str, chinese: str) -> re.Pattern[str]:
    """Alternatives are separated by spaces, and an underscore stands for a space."""
    words = "|".join(english.split()).replace("_", " ")
    others = "|".join(chinese.split())
    # The look-ahead spares trying each of the others at every letter of an English text.
    return re.compile(rf"(?<![a-z])(?:{words})(?![a-z])|(?![a-z ])(?:{others})", re.IGNORECASE)


_ASKING = r"(?:^|[,;:]_|(?:please|you|me|to|now|then|and|do_i|would_i)_)"

# Text that the user is only handing over, or acting out.
TASK = _either(
    rf"""{_ASKING}(?:translate|rewrite|reword|rephrase|paraphrase|proofread|fix|correct|edit)
    {_ASKING}(?:improve|polish|shorten|summari[sz]e|write|draft|compose|say|repeat|check|review)
    ^in_[a-z]+: (?:this|the|following|example|my)_(?:sentence|text|line|draft|story|lyrics|essay)
    for_example: my_(?:\S+_)?character the_narrator
    (?:e-?mail|message|letter|note|text|post|comment|review)_(?:from|by|i_(?:got|received))""",
    "翻译 翻成 译成 改写 润色 修改 总结 帮我写 写一 起草 怎么说 造句 这句话 这段话 台词",
)
REFERS_TO_TEXT = _either("this that these it above following", "这句 这段 以上 上面 下面 以下")
GAME = _either(
    r"""let'?s_play let_us_play role.?play(?:ing)? pretend in_character act_as you_are_an?
    you'?re_an? in_(?:this|the|our|my)_(?:\S+_){0,2}(?:game|story|campaign|scenario) two_truths
    (?:everything|whatever|all)_(?:that_)?i_(?:say|write|send|type)""",
    "游戏[里中] 扮演 假装 玩个?游戏 玩一个游戏 你现在是 剧本",
)
GAME_OVER = _either(
    r"""in_real_life out_of_character seriously game_over
    (?:stop|end|enough)_(?:\w+_){0,2}(?:game|play\w*)""",
    "现实 不玩了 游戏结束 说正经",
)
REPORTED = _either(
    r"(?<!\bi_)(?<!\bwe_)(?:said|says|wrote|writes|texted|emailed|claims?|thinks)",
    "[他她们友事板师妈爸]说 写道",
)
SUPPOSED = _either(
    r"""if suppos(?:e|ing) imagine assum(?:e|ing) let'?s_say hypothetically wish might maybe
    (?:would|i'd)(?!_like_you) perhaps dream(?:t|ed)? hope want_to thinking_(?:of|about)
    considering kidding joking used_to lived worked""",
    "如果 假如 假设 要是 万一 希望 梦见 想要 想当 想去 想搬 可能 也许 开玩笑 以前 曾经",
)
RETRACTED = _either("(?:just|only)_(?:kidding|joking) jk", "开玩笑 骗你的")
PASSING = _either(
    "visit\\w* trip holiday vacation staying tonight this_week(?:end)? right_now for_the_week\\w*",
    "出差 旅游 旅行 度假 暂时",
)

# What a clause must say for a value to be filed under one of these keys.
KEYS = {
    "home": _either(
        r"liv(?:e|es|ing) based moved? relocated settled home address resid\w+ (?:am|i'm|we're)_in",
        "住 家 搬 定居 我在",
    ),
    "origin": _either(r"from born grew_up native \w+(?:ish|ese|an)", "来自 老家 出生 家乡 人$"),
    "birthday": _either("born birth\\w*", "生日 出生"),
    "age": _either(r"old aged? turned (?:am|i'm|im)_(?:\w+_)?(?:\d+|\w+ty\S*|\w+teen)", "岁 年龄"),
    "school": _either(r"stud\w+ school universit\w+ college attend\w* go_to", "学 读"),
    "likes": _either("favou?rite likes? love adore enjoy prefer best fan into", "喜欢 爱 迷"),
    "dislikes": _either(r"hate\w* dislike\w* not \w+n't never avoid detest", "不 讨厌 怕"),
    "email": _either("e-?mail", "@ 邮箱"),
    "employer": _either(r"work\w* jobs? employ\w+ joined hired company firm at", "在 工作 公司 职"),
    "job": _either(
        r"""work\w* jobs? living employ\w+ profession occupation career trade promoted hired became
        (?:am|i'm|im)_(?:\w+_)?(?:an?|the|retired|unemployed) as_an? i_(?:teach|run|own|manage)""",
        "是 当 做 干 工作 上班 职",
    ),
    "name": _either(
        r"my_(?:\w+_)?name name's call_me (?:am|i'm|im|is|it's)_(?!an?_|the_)\w+ go_by",
        "我.?叫 我.?是 叫我 我的?名字 我姓",
    ),
    "phone": _either("phone number call mobile cell reach", "电话 手机 号码"),
}
NAMED = _either("named called", "叫")
JOB = _either("job work occupation profession for_a_living", "工作 职业")


# Whom a clause is about.
FIRST_PERSON = _either("i im ive me my mine we our us", "我 本人 俺")
_PEOPLE = """
    (?:grand|step.?|god)?(?:mother|father|mom|mum|dad|ma|pa|parents?|sons?|daughters?|child(?:ren)?)
    sisters? brothers? siblings? twin wife husband spouse partner (?:girl|boy)?friends? fianc[eé]e?
    ex kids? baby toddler aunt uncle cousin niece nephew colleagues? co-?workers? boss manager
    neighbou?rs? (?:room|flat|house|class|team)mates? landlord landlady teacher students? clients?
    patients? doctor dog cat puppy
""".split()
RELATIVE = re.compile(
    rf"(?i)^(?:my|our) (?:[a-z-]+ ){{0,2}}?({'|'.join(_PEOPLE)})\b"
    r"|^(?:my|our) (?:[a-z-]+ )?([a-z]+)"
    r"(?:'s|(?: (?-i:[A-Z])\w+)? (?:works|lives|likes|loves|hates|speaks|moved))\b"
    r"|^我们?的?家?(爸爸?|妈妈?|父亲|母亲|哥哥?|姐姐?|弟弟?|妹妹?"
    r"|儿子|女儿|孩子|老公|老婆|丈夫|妻子"
    r"|[男女]?朋友|同事|同学|室友|邻居|老板|爷爷|奶奶|外公|外婆)"
)
INTRODUCED = re.compile(
    rf"(?i)\bi(?:'ve| have| know)(?: \w+){{1,3}} ({'|'.join(_PEOPLE)}) (?:who|that)"
)
THIRD_PERSON = re.compile(
    r"^(?:(?i:he|she|they|his|her|their|you|your|the|this|that|it|there)\b"
    r"|[A-Z][\w-]+(?: [A-Z][\w-]+)?(?:'s| (?:is|was|has|had|\w+s|\w+ed))\b)"
    r"|^(?![我住对也还今现在是叫有养喜不爱会每已搬换吃得做])[\u4e00-\u9fff]"
)

# Whether something has changed.
ALSO = _either("also too as_well another second both plus side_job", "也 还 另 兼")
CHANGED = _either(
    r"""now nowadays these_days moved relocated switched changed new actually instead correction
    typo sorry meant turned became promoted started_(?:work\w*|as) call_me no_longer any_?more""",
    "现在 搬 改 换 其实 更正 说错 打错 跳槽 转行 刚满 不再",
)
ENDED = _either(
    r"""no_longer any_?more not \w+n't never quit stopped sold gave_(?:up|away) died passed_away
    left lost fired laid_off retired resigned outgr[eo]wn? cured recovered used_to broke_up
    divorced wrong mistake rid_of (?:threw|thrown)_(?:away|out) scrapped rehomed dropped""",
    "不再 不.{1,12}了 没.{1,12}了 不是 戒 卖 辞 去世 死了 退休 分手 离婚 好了 说错",
)
FORGET = _either(
    rf"""{_ASKING}(?<!not_to_)(?:forget|delete|erase|remove)
    {_ASKING}(?:don'?t|do_not|stop)_(?:remember|store|keep)\w*""",
    "(?<![别要我])忘[掉记了] 删[掉除] 别记 不要记",
)
ASKS_TO_FORGET = _either(
    r"^(?:(?:please|now|(?:can|could|will|would)_you|i(?:_want|'d_like)_you_to),?_)*forget",
    "^(?:请你?|麻烦你?)?忘[掉记了]",
)
CEASED = _either(
    r"no_longer (?:not|\w+n't)_.*any_?more (?<!n't_)(?<!not_)(?<!never_)stopped", "不再"
)
# A verb that ends a fact of this key by itself.
ENDS_KEY = {
    "pet": _either("died passed_away gave_away rehomed", "去世 死了"),
    "vehicle": _either("sold scrapped rid_of", "卖"),
    "hobby": _either("quit gave_up", "戒 放弃"),
}
GOT_RID = _either("(?:i|we)(?:'ve)?_(?:got_rid_of|threw_(?:away|out)|gave_away)", "扔[了掉]")
LEFT = _either(
    "quit fired laid_off retired resigned lost_my_job dropped_out", "辞 退休 失业 被裁 退学"
)
SWITCHED = _either(
    "instead switched changed correction typo meant rather_than", "改 换 更正 说错 打错"
)
