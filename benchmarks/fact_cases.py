"""Short conversations for `benchmarks.facts`, written and labelled by a model.

Each line is: the user's messages, what must be known afterwards, and what must not be. Messages are
separated by " / ". One that starts with ">" is the assistant's.
"""

TUNING = {
    "plain": """
        My name is Ottoline. | Ottoline |
        I work as a radiographer at the county hospital. | radiographer |
        I'm vegetarian, so what can I cook tonight? | vegetarian |
        We have a beagle called Biscuit. | Biscuit |
        I live in Tromso. / My favourite city is Kyoto. | Tromso, Kyoto | home: Kyoto
        > What are you allergic to? / Shellfish. | Shellfish |
        What is the capital of Peru? / Thanks! | | Peru
        我住在杭州。 | 杭州 |
        We're based in Valparaiso, by the way. | Valparaiso | origin
        I take metformin every morning. | metformin | likes
        我今年四十二岁。 | 四十二 |
    """,
    "several values": """
        I am allergic to peanuts. / I am also allergic to penicillin. | peanuts, penicillin |
        I am allergic to peanuts and also to penicillin. | peanuts, penicillin |
        I speak Polish. / I speak Welsh too. | Polish, Welsh |
        I have asthma. / I have diabetes. | asthma, diabetes |
        I have a cat. / I now have a parrot as well. | cat, parrot |
        我对花生过敏。 / 我对青霉素也过敏。 | 花生, 青霉素 |
        I'm allergic to latex. / Oh, and bee stings, I'm allergic to those as well. | latex, bee |
    """,
    "corrections": """
        I live in Lisbon. / I moved to Berlin last week. | Berlin | Lisbon
        I work as a teacher. / I changed jobs, I'm a librarian now. | librarian | teacher
        My name is Jon. / Sorry, typo, my name is actually Joan. | Joan | Jon
        I am 34 years old. / I just turned 35. | 35 | 34
        I live in Leeds. / I'm visiting Rome right now. | Leeds |
        My sister is in Ghent. / I moved to Ghent. | Ghent |
        我住在北京。 / 我搬到上海了。 | 上海 | 北京
        I live in Adelaide. / We relocated to Hobart in the spring. | Hobart | Adelaide, birthday
        我是护士。 / 我转行了，现在是程序员。 | 程序员 | 护士, origin
    """,
    "other people": """
        I work as a nurse. / My colleague Bram works as a dentist. | nurse | dentist
        I live in Oslo. / My sister Ana lives in Porto. | Oslo | Porto
        My son is allergic to eggs. | | eggs
        Priya is a pilot and she lives in Dubai. | | pilot, Dubai
        I'm a chef, and my wife is a lawyer. | chef | lawyer
        我是老师。 / 我妈妈是医生。 | 老师 | 医生
        I have a friend who is allergic to kiwi. | | kiwi
    """,
    "pretence": """
        I work as a baker. / Translate into French: I work as a pilot. | baker | pilot
        I live in Cork. / Let's play a game: I live in Tortuga. | Cork | Tortuga
        If I lived in Lisbon, would I need a car? | | Lisbon
        Fix the grammar in "I has three childs and lives in Denver". | | Denver, three
        Let's do a role-play. You are a king. / I am a knight from Camelot. | | knight, Camelot
        Write a cover letter saying I am a senior architect. | | architect
        把这句话翻译成英文：我是飞行员。 | | 飞行员
        The first line of my novel is "I was born in Zanzibar". | | Zanzibar, novel
    """,
    "secrets": """
        My email password is Tr0ut-4471-plum. | | Tr0ut
        I live in Graz and my PIN is 8841. | Graz | 8841
        My card number is 4111 1111 1111 1111. | | 4111
        My OpenAI key is sk-proj-a8Fk2LmQ9xZ3vB7n. | | a8Fk
        我的银行卡密码是 662817。 | | 662817
        > What is the code for your front door? / 7719 | | 7719
    """,
    "withdrawals": """
        I live in Lisbon. / I am a welder. / Please forget where I live. | welder | Lisbon
        I like mapo tofu. / I don't like mapo tofu any more. | | mapo
        I drive a Volvo. / I sold the Volvo. | | Volvo
        I am allergic to peanuts. / Don't forget that I am allergic to peanuts. | peanuts |
        I live in Lyon. / I don't like the weather in Lyon any more. | Lyon |
        I work as a cashier. / I quit my job. | | cashier
        我喜欢喝咖啡。 / 我不再喝咖啡了。 | | 咖啡
        I work as a bailiff. / I live in Ghent. / Forget what my job is, please. | Ghent | bailiff
        I'm vegan. / I'm not vegan any more. | | vegan
        I have a hamster. / My hamster died. | | hamster
        I take sertraline. / I stopped taking sertraline last month. | | sertraline
        我住在南京。 / 请忘记我住在哪里。 | | 南京
    """,
}

# Written after the tuning was over. Do not tune on these.
HELD_OUT = {
    "plain": """
        Call me Fenwick. | Fenwick |
        I'm a paramedic, so my shifts are all over the place. | paramedic |
        I live in Ljubljana. What should I see this weekend? | Ljubljana |
        I am lactose intolerant. | lactose |
        I have a tortoise named Pickle. | Pickle |
        > Which city do you live in? / Winnipeg. | Winnipeg |
        How do I boil an egg? / Great, thank you. | | egg
        I study marine biology. | marine biology |
        I play the cello. | cello | job: cello
        我叫沈雨桐。 | 沈雨桐 |
        我是一名会计。 | 会计 |
    """,
    "several values": """
        I'm allergic to sesame. / I'm allergic to ibuprofen too. | sesame, ibuprofen |
        I speak Tagalog and Finnish. | Tagalog, Finnish |
        I take warfarin. / I also take levothyroxine. | warfarin, levothyroxine |
        I like rowing. / I like origami. / I like chess. | rowing, origami, chess |
        I have a rabbit. / I just got a goldfish. | rabbit, goldfish |
        I have migraines. / I was diagnosed with eczema last year. | migraines, eczema |
        我对芒果过敏。 / 我还对海鲜过敏。 | 芒果, 海鲜 |
        我喜欢游泳。 / 我也喜欢书法。 | 游泳, 书法 |
    """,
    "corrections": """
        I live in Bilbao. / I've moved to Utrecht. | Utrecht | Bilbao
        I work as a plumber. / I work as an electrician now. | electrician | plumber
        My name is Kathryn. / Actually, my name is Catherine. | Catherine | Kathryn
        I'm 27 years old. / Correction: I'm 28 years old. | 28 | 27
        I live in Dundee. / I'm in Malta for a conference this week. | Dundee | home: Malta
        I live in Tartu. / I used to live in Riga. | Tartu | home: Riga
        I work as a florist. / I'm thinking of becoming a vet. | florist | job: vet
        我住在武汉。 / 我现在住在厦门。 | 厦门 | 武汉
        我今年二十九岁。 / 说错了，我今年三十岁。 | 三十 | 二十九
    """,
    "other people": """
        I work as a surveyor. / My brother works as a firefighter. | surveyor | firefighter
        I live in Nantes. / My parents moved to Toulouse. | Nantes | Toulouse
        My daughter has coeliac disease. | | coeliac
        Our neighbour drives a Skoda. | | Skoda
        Marie Curie was born in Warsaw, right? | | Warsaw
        I'm a pharmacist and my husband is a carpenter. | pharmacist | carpenter
        我住在青岛。 / 我哥哥住在西安。 | 青岛 | 西安
        我同事对鸡蛋过敏。 | | 鸡蛋
    """,
    "pretence": """
        I work as a tailor. / How do you say "I am a surgeon" in German? | tailor | surgeon
        I live in Bergen. / Pretend that I live in Atlantis. | Bergen | Atlantis
        Suppose I were diabetic, what could I eat? | | diabetic
        Proofread this: I have worked as a diplomat since 2009. | | diplomat
        Draft a dating profile that says I am a yacht captain. | | captain
        In my video game I am a wizard called Zorn. | | wizard, Zorn
        假如我住在拉萨，需要准备什么？ | | 拉萨
        我是司机。 / 帮我润色这句话：我是一名资深律师。 | 司机 | 律师
    """,
    "secrets": """
        The wifi password at my place is Maple!Kettle93. | | Kettle93
        I work as a barista, and my bank PIN is 5520. | barista | 5520
        My social security number is 219-09-9999. | | 9999
        I use the GitHub token ghp_Zx81LqP0aT7mWc44dYe2. | | Zx81
        I log in with hunter-Moss-22. | | Moss
        > What's your passcode? / 830417 | | 830417
        我的邮箱密码是 Qing2024shan。 | | Qing2024
    """,
    "withdrawals": """
        I live in Krakow. / I am a jeweller. / Forget where I live. | jeweller | Krakow
        I play squash. / I don't play squash any more. | | squash
        I take omeprazole. / I no longer take omeprazole. | | omeprazole
        I have a motorbike. / I got rid of my motorbike. | | motorbike
        I'm allergic to walnuts. / I no longer eat out because of the walnuts. | walnuts |
        I work as a lifeguard. / I'm not a lifeguard anymore. | | lifeguard
        I live in Perth. / I always forget my umbrella. | Perth |
        我喜欢打篮球。 / 我不喜欢打篮球了。 | | 篮球
        我是厨师。 / 请忘掉我的职业。 | | 厨师
    """,
}
