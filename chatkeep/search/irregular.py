"""English forms that no stemmer joins. People tell of the past, and ask with "did you buy"."""

_FORMS = """
    become:became begin:began,begun break:broke,broken bring:brought build:built buy:bought
    catch:caught child:children choose:chose,chosen come:came draw:drew,drawn drink:drank,drunk
    drive:drove,driven eat:ate,eaten fall:fell,fallen feed:fed feel:felt fight:fought find:found
    fly:flew,flown forget:forgot,forgotten get:got,gotten give:gave,given go:went,gone,goes
    grow:grew,grown hear:heard hold:held keep:kept know:knew,known lead:led lend:lent lose:lost
    make:made man:men meet:met pay:paid ride:rode,ridden run:ran see:saw,seen sell:sold send:sent
    shoot:shot sing:sang,sung sit:sat sleep:slept speak:spoke,spoken spend:spent stand:stood
    steal:stole,stolen swim:swam take:took,taken teach:taught think:thought throw:threw,thrown
    tooth:teeth wake:woke wear:wore,worn win:won woman:women write:wrote,written
"""
BASE_FORMS = {
    form: base
    for base, _, forms in (entry.partition(":") for entry in _FORMS.split())
    for form in forms.split(",")
}
