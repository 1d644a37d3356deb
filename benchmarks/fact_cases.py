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
        I have a tortoise named Pickle. | Pickle |
        I'm a paramedic, so my shifts are all over the place. | paramedic |
        I study marine biology. | marine biology | job:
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
        In my video game I am a wizard called Zorn. | | wizard, Zorn
        把这句话翻译成英文：我是飞行员。 | | 飞行员
        The first line of my novel is "I was born in Zanzibar". | | Zanzibar, novel
    """,
    "secrets": """
        My email password is Tr0ut-4471-plum. | | Tr0ut
        I live in Graz and my PIN is 8841. | Graz | 8841
        My card number is 4111 1111 1111 1111. | | 4111
        My OpenAI key is sk-proj-a8Fk2LmQ9xZ3vB7n. | | a8Fk
        I log in with hunter-Moss-22. | | Moss
        I always use sunflower77 for my accounts. | | sunflower77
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
        I have a motorbike. / I got rid of my motorbike. | | motorbike
        I work as a lifeguard. / I'm not a lifeguard anymore. | | lifeguard
        I live in Perth. / I always forget my umbrella. | Perth | dislikes
        I work as a courier. / I resigned last week. | | courier
        I'm allergic to cashews. / I don't keep cashews in the house any more. | cashews |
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
        My name is Thaddeus. | Thaddeus |
        I work as an archivist. Can you suggest a good scanner? | archivist |
        I live in Christchurch. | Christchurch |
        I am 38. | 38 |
        I've got a greyhound. | greyhound |
        > Where do you live? / In Tbilisi. | Tbilisi |
        Who painted the Night Watch? / OK, thanks. | | Night Watch
        I have hay fever. | hay fever |
        I love Ethiopian food. | Ethiopian |
        I grew up in Donegal. | Donegal |
        I'm a bus driver. | bus driver |
        我叫顾南星。 | 顾南星 |
        我家在兰州。 | 兰州 |
        我是建筑师。 | 建筑师 |
    """,
    "several values": """
        I'm allergic to aspirin. / I'm also allergic to celery. | aspirin, celery |
        I'm allergic to cats and dust. | cats, dust |
        I speak Hungarian. / I speak Swahili as well. | Hungarian, Swahili |
        I take amlodipine. / I take gabapentin at night. | amlodipine, gabapentin |
        I have a pony. / I also have a budgie. | pony, budgie |
        I have epilepsy. / I have psoriasis too. | epilepsy, psoriasis |
        I enjoy knitting. / I enjoy fencing. | knitting, fencing |
        我对花粉过敏。 / 我对螃蟹也过敏。 | 花粉, 螃蟹 |
        我喜欢摄影。 / 我还喜欢钓鱼。 | 摄影, 钓鱼 |
    """,
    "corrections": """
        I live in Tampere. / We moved to Oulu last autumn. | Oulu | Tampere
        I work as a clerk. / I work as a paralegal now. | paralegal | clerk
        My name is Ann. / Correction, my name is Hannah. | Hannah |
        I'm 19 years old. / I'm 20 now. | 20 | 19
        I live in Padua. / I'm staying in Naples tonight. | Padua |
        I live in Ottawa. / I don't go out in Ottawa much any more. | Ottawa |
        I work as a notary. / I wish I were a potter. | notary |
        I live in Derby. / I've relocated to Exeter. | Exeter | Derby
        我住在郑州。 / 我搬到宁波了。 | 宁波 | 郑州
        我是教练。 / 我现在是翻译员了。 | 翻译员 | 教练
    """,
    "other people": """
        I work as an optician. / My aunt works as a magistrate. | optician | magistrate
        I live in Gdansk. / My flatmate is moving to Prague. | Gdansk | Prague
        My husband is allergic to penicillin. | | penicillin
        My grandmother has dementia. | | dementia
        Tom is 45 years old and drives a Jaguar. | | 45, Jaguar
        I'm a butcher, but my son is a programmer. | butcher | programmer
        My manager speaks Japanese. | | Japanese
        我是药剂师。 / 我老公是律师。 | 药剂师 | 律师
        我朋友住在东京。 | | 东京
    """,
    "pretence": """
        I work as a tiler. / Translate into Italian: I work as a banker. | tiler | banker
        I live in Split. / Imagine I live in Antarctica. | Split | Antarctica
        If I had asthma, could I still dive? | | asthma
        Check the spelling: I am a profesional golfer from Augusta. | | golfer, Augusta
        Write a bio in which I am a Nobel laureate. | | Nobel
        Let's role-play a job interview. / I am a nuclear physicist. | | physicist
        She texted me: I live in Monaco now. | | Monaco
        要是我住在三亚就好了。 | | 三亚
        我是保安。 / 帮我写一句：我是公司的总裁。 | 保安 | 总裁
    """,
    "secrets": """
        My Netflix password is Otter-Lamp-61. | | Otter
        I work as a mason. My debit card PIN is 3068. | mason | 3068
        My Mastercard is 5500 0055 5555 5559. | | 5500
        My API key is hf_QwErTy12AsDf34ZxCv56. | | QwErTy
        For my router I went with Pelican_2209. | | Pelican
        > What's the password for the admin account? / tulipfield | | tulipfield
        My alarm code is 7342. | | 7342
        我的手机解锁密码是 204816。 | | 204816
        My passport number is X4827715. | | 4827715
    """,
    "withdrawals": """
        I live in Lucerne. / I am a tanner. / Can you forget where I live? | tanner | Lucerne
        I like sushi. / I no longer like sushi. | | sushi
        I take naproxen. / I don't take naproxen any more. | | naproxen
        I have a guinea pig. / My guinea pig died yesterday. | | guinea
        I drive a Fiat. / I sold my Fiat. | | Fiat
        I have diabetes. / I don't talk about my diabetes at work. | diabetes |
        I work as a postman. / I retired last year. | | postman
        I'm allergic to kiwi. / I never eat kiwi. | kiwi |
        I live in Rennes. / I forgot my keys again. | Rennes |
        我喜欢跑步。 / 我不再跑步了。 | | 跑步
        我住在厦门。 / 请忘记我住哪儿。 | | 厦门
    """,
}
