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
