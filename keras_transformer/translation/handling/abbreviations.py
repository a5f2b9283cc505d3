"""Words that tell whether a full stop ends a sentence. One list serves all languages, as a text may mix them."""


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# A sentence goes on after these.
LEADING = _any_of(
    "Mr Mrs Ms Messrs Dr Drs Prof Rev Hon Sen Rep Gov Gen Col Lt Sgt Cpl Capt Cmdr Maj Adm Det Insp Supt Pres Fr Mt Ft "
    "Sens Reps "
    r"vs v cf viz e\.g i\.e approx "
    "Hr Hrn Frl Dipl Ing bzw ca vgl sog ggf evtl inkl exkl zzgl bspw bzgl gem geb engl dt insb lt ehem stellv "
    r"z\.B d\.h MM Mme Mlle Mgr Pr env av Sra Srta Dra Ud Uds Sig Dott Avv dhr mevr ул им см проф डॉ प्रो श्री"
)
# It goes on after these too, unless a word follows that mostly begins sentences.
TRAILING = _any_of(
    "Inc Ltd Co Corp Bros Jr Sr St Ave Blvd Rd Dept Univ etc al Calif Fla "
    "Jan Feb Aug Sep Sept Oct Okt Nov Dec Dez Mio Mrd Str Nr usw Jh Tel Std"
)
# Before a word in lowercase, it also goes on after these.
IN_LOWERCASE = _any_of(
    "incl excl esp est misc resp abbr dept govt assn approx appt temp avg min max sec secs mins hr hrs yr yrs mo wk "
    "ft lb lbs oz pt qt gal sq cu mi no vol fig ed eds ref refs ch ext ver rev tel bn mln usf chap tbsp tsp chr anm"
)
# With a capital, these begin the sentence that follows a headline with no stop.
AFTER_HEADLINES = _any_of(
    "The A An This That These Those There He She It We They His Her Their Our But However In On At If When While As "
    "For By After Before With From What More Some Many Most One Two Three Four Five Six Seven Eight Nine Ten "
    "Der Die Das Ein Eine Er Es Im Nach Un Une Il Elle"
)
BEFORE_NAMES = _any_of("a an the of in on at to by for from with and or told tells said says called named is was like")
BEFORE_NUMBERS = _any_of(
    "No Nos Fig Figs Vol Art Ch Sec Eq Tab Ref pp p Mar Apr Jun Jul Abs Abb Bd Kap Nr Rs min max est janv févr déc"
)
OPENERS = _any_of(
    "The This That These Those There He She It We They You I His Her Their Our But And However In On At If When While "
    "As So Then Now What Why How Some Many After For Der Die Das Er Sie Es Wir Ich Ein Eine Aber Doch Und Auch Im Am "
    "Dies Diese Dann Le La Les Il Ils Elle Nous Je Un Une Ce Cette Mais Et En Dans"
)
# In German, a number with a stop is an ordinal after the first of these, or before the second.
BEFORE_ORDINALS = _any_of(
    "der die das dem den des am im vom zum zur beim ins ans ab bis seit und sein ihr ein als "
    "(?:sein|ihr|mein|dein|unser|jed|ein)e[mnrs]?"
)
AFTER_ORDINALS = _any_of(
    "Januar Jänner Februar März April Mai Juni Juli August September Oktober November Dezember Jahrhunderts? Platz "
    "Mal Minute Geburtstag Klasse Stock Liga Bundesliga Auflage Weltkriegs?"
)
